"""Scores and alerts sent onward."""
