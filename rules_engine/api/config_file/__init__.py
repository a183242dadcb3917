"""The configuration file: connections, templates, rules and tests, kept as code."""
