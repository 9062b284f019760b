"""From a node's files to the arrays that it learns from."""
