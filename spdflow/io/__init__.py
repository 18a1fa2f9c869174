"""Files. `files` has `open` and `save`, `entry` settles what an input is, and `formats` reads and writes each."""
