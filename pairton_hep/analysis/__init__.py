"""Efficiencies, histograms, plots and the chi-squared baseline."""
