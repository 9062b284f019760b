"""Test scores: counts from the nodes, the numbers made of them, and what those say."""
