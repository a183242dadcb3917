"""Reading a dataset's file, a row at a time."""
