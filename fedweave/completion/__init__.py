"""The operator's side of completion: captions, pairs and a local service."""
