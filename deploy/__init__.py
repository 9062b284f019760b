"""Templates for a real fleet, and the start-up hook that keeps Flower quiet."""
