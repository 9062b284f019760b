"""The gRPC service that completes missing images."""
