"""Ways to run the two apps: in this process, or on a SuperLink."""
