"""The configuration file: reading, describing and applying it."""
