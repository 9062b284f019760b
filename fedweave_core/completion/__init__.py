"""What the completion service and its clients share."""
