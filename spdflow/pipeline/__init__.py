"""Pipelines: `spec.py` reads one, `checks.py` and `plan.py` vet it, and `runner.py` runs it."""
