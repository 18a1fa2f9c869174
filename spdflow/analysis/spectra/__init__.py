"""What the verbs on a cube share."""
