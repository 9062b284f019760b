"""What a fleet's supervisor has the ServerApp do, besides training."""
