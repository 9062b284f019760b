"""The product beside its baselines: python -m benchmarks NAME."""
