"""Files. `files.py` has `open` and `save`, `formats.py` lists the formats, and each format has a file of its own."""
