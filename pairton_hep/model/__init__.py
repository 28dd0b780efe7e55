"""The two methods, `paper` and `joint`, and what they share.

A batch holds events with the same number of jets, so nothing is padded. The batch axis comes after
the axes of jets, pairs or candidates, as in [pairs, batch, width]. A *token* is a jet, a lepton or
a neutrino; leptons and neutrinos come first.
"""
