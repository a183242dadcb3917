"""Pass-rate tests, over a dataset or a window of spans."""
