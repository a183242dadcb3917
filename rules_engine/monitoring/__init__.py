"""Tests that watch production, window by window."""
