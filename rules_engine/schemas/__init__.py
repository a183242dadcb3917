"""The bodies of requests and replies. Importing them loads no server."""
