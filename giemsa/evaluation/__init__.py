"""Metrics with intervals, calibration and per-patient figures, all from the predictions table."""
