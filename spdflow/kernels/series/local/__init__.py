"""The test for change whose noise is measured near each pixel, with the default filter's planes and windows."""
