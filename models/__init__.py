"""Frozen extractors and trained heads."""
