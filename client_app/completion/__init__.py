"""Fill in a node's missing images, with the completion service."""
