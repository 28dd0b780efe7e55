"""Candidates, as awkward arrays and as a friend tree."""
