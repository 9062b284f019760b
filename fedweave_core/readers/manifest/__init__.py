"""A user's own data: a CSV with a row per sample."""
