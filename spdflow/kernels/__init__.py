"""Matrix arithmetic on plain arrays. Nothing here knows of xarray or Dask.

A kernel is a Python function about one pixel. `launch.launch` runs it on many: for small matrices it is traced
into vector code with one pixel in each lane (`vector/`), and for large ones it is called on NumPy batches, whose
matrix operations go to LAPACK (`large.py`). So each formula is written once.
"""
