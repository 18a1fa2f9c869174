"""Statistics of spectra: moments, shrinkage, and both of them in a window."""
