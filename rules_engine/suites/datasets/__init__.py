"""Reading a dataset one row at a time."""
