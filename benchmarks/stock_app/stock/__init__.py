"""A stock Flower app. It starts from features that are already extracted and scaled."""
