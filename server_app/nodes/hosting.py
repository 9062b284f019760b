"""Where the devices live. It decides how the server waits, and never what is learned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hosting:
    """A simulation's nodes each host a share of the devices. A real node is one device."""

    simulated: bool
    poll_seconds: float
    dependable: bool  # every node answers, nobody joins later, and the data stays as it is
    masks: bool
    keeps_model: bool
    common_test: bool  # the test samples belong to no device


SIMULATED = Hosting(
    simulated=True,
    poll_seconds=0.005,
    dependable=True,
    masks=False,
    keeps_model=False,
    common_test=True,
)
REAL = Hosting(
    simulated=False,
    poll_seconds=0.15,
    dependable=False,
    masks=True,
    keeps_model=True,
    common_test=False,
)
