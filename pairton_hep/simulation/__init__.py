"""Labelled samples from Pythia 8, through Delphes or a fitted detector response."""
