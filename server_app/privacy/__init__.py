"""Differential privacy: a run whose every total has noise that the devices added."""
