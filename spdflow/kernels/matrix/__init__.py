"""The geometry of positive-definite matrices: distances, averages and their solvers, validity and features."""
