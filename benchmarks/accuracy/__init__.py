"""Studies of coverage, calibration and forecast accuracy."""
