"""Differential privacy, as far as devices and server must agree on it."""
