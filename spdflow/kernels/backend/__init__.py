"""What runs a kernel: as vector code for small matrices, and on LAPACK for large ones."""
