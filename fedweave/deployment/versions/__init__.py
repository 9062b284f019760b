"""A fleet's models over time: which there are, which is current, and when the next is made."""
