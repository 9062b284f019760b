"""A device's side of differential privacy."""
