"""A reader for each public data set, in its official layout."""
