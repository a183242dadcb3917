"""Spans as they arrive over OTLP, and the conversations that they hold."""
