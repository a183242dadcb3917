"""Lengths of time, in seconds."""

DAY = 86400.0
