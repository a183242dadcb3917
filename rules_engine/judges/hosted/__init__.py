"""What all judges that are reached over HTTP share."""
