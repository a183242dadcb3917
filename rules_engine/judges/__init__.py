"""The judges that rules ask, behind one protocol."""
