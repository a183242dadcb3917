"""The tables, every SQL statement, and the queue."""
