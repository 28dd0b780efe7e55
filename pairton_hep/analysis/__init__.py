"""The coffea processor, jet variations, histograms and plots."""
