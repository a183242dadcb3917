"""The decision judge, which returns probabilities."""
