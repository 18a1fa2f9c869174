"""What `cluster` and `classify` share."""
