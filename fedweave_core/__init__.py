"""What devices and server share. Nothing here imports torch."""
