"""The REST routes and the OTLP receivers."""
