"""From a logger's file to evenly spaced steps."""
