"""Questions about what is stored: why there is no score, searches, previews and forecasts."""
