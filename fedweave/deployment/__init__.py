"""A real fleet: its keys, its generated files, its supervision and its health."""
