"""What `smooth` measures before it filters."""
