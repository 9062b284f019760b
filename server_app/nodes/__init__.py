"""Who takes part in a run, and how the server talks to them."""
