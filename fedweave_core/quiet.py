"""The switches that keep Flower and Ray from calling home or listening off loopback."""

import os

QUIET_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # `ray start` would report that the statistics are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def silence_flower() -> None:
    """Set the switches for this process and its children. Call it before importing Flower."""
    os.environ.update(QUIET_ENVIRONMENT)
