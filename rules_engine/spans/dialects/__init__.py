"""One module for each way in which instrumentations describe a model call."""
