"""What a node computes from its arrays: sums, updates and scores."""
