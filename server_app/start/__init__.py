"""The closed-form start: from the fleet's sums to a linear classifier."""
