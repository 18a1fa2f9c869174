"""The default filter for speckle: that of a radar's powers and matrices, and of any other sample covariance."""
