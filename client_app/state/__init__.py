"""What a real device keeps on its disk between runs."""
