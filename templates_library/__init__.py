"""The managed templates."""
