"""Pictures of fields, cubes, maps and results. `plot.py` picks the picture, and the other files draw."""
