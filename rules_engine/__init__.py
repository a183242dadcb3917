"""spanjudge: scores LLM traffic as it arrives over OpenTelemetry."""
