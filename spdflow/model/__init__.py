"""What the arrays mean: fields, cubes, their grids, and the rule for bad pixels."""
