"""Efficiencies, calibration and the chi-squared baseline, on events with truth."""
