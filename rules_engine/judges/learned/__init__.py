"""Judges on small encoders: one that is learned from a rule's history, and one that needs no training."""
