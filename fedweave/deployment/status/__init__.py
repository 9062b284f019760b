"""The state of a fleet: as facts for monitoring, as text and as a page."""
