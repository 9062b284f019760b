"""A trained model at work."""

from fedweave.prediction.model import Model, load

__all__ = ["Model", "load"]
