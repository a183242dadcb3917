"""One running server: its settings, its assembly and its timed jobs."""
