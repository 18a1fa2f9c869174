"""The steps behind `detections`: which pixels stand out, which of them touch, and where the objects lie."""
