"""What `fedweave inspect` shows."""

from fedweave.inspection.summary import inspect_data

__all__ = ["inspect_data"]
