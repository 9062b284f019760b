"""What runs on the server: the round loop, checkpoints and the run folder."""
