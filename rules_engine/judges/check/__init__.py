"""Checks: judges that need no model and no connection."""
