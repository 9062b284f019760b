"""What readers and extractors both need to know of media files."""
