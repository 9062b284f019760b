"""A device's personal model, made from the shared one and its own samples with numpy alone."""
