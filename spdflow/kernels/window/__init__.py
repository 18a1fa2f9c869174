"""Filters of one block: the average of a window, and the default filter."""
