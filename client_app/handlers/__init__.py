"""What a node does for each request. The modules are named as in `protocol.messages`."""
