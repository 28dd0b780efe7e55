"""Reading ntuples and writing friend trees."""
