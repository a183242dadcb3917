"""Judging past spans."""
