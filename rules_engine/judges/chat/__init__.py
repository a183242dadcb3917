"""The chat judge, which writes a score and its reasoning."""
