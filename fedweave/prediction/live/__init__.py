"""A model at work on data as it arrives."""
