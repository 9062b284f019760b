"""The process that keeps a real device's data warm between Flower's messages."""
