"""The judges that rules ask: a folder for each kind, behind the interface in `kind.py`."""
