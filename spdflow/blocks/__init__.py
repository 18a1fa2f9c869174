"""How work reaches Dask: lazy steps (`pixels.py`, `window.py`), reductions (`reduction.py`), and what they stand on.

Arrays here have pixels on their leading axes, and a last axis in one chunk. A mask is such an array with a last
axis of length 1.
"""
