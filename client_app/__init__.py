"""What runs on a device: features, local training and the ClientApp."""
