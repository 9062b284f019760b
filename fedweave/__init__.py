"""Multimodal federated learning for edge devices, on Flower."""
