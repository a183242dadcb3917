"""Judging a dataset from a command, with no server."""
