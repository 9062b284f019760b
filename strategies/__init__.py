"""Flower Strategies."""
