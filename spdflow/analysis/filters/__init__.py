"""What the windowed verbs share, and what `smooth` measures before it filters."""
