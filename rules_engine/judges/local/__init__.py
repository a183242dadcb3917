"""The keyless judge: a small model on this machine."""
