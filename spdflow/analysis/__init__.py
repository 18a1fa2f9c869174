"""The verbs, one to a file: xarray in, xarray out. The other files hold what several verbs share."""
