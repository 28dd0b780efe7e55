"""From ntuples and awkward arrays to selected jets, leptons and truth labels."""
