"""Pipelines: `spec.py` reads one, `plan.py` checks it, and `runner.py` runs it. Each command-line verb is one too."""
