"""The switches that keep Flower and Ray from calling home or leaving loopback."""

import os
from collections.abc import Mapping

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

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


def proxy_exemptions(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep requests to this machine from a proxy, and all others as they are."""
    if not (proxies := {n: url for n, url in environment.items() if n.lower().endswith("_proxy")}):
        return {}
    listed = environment.get("no_proxy") or environment.get("NO_PROXY", "")
    hosts = dict.fromkeys(filter(None, [*map(str.strip, listed.split(",")), *LOOPBACK_HOSTS]))
    # GNOME writes socks://, with which Flower's HTTP client makes no request at all.
    spelled = {name: url.replace("socks://", "socks5://") for name, url in proxies.items()}
    return spelled | dict.fromkeys(
        ("no_proxy", "NO_PROXY"), "*" if "*" in hosts else ",".join(hosts)
    )


def silence_flower() -> None:
    """Set the switches for this process and its children. Call it before importing Flower."""
    os.environ.update(QUIET_ENVIRONMENT | proxy_exemptions(os.environ))
