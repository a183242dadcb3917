"""What the API and the console share: access, parameters and error replies."""
