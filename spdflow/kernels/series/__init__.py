"""Kernels over a stack: each pixel has a series of matrices, one for each date or subject."""
