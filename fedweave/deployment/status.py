"""What `fedweave deploy status` prints."""

from collections.abc import Iterator
from pathlib import Path

from fedweave.deployment.devices import fleet_link
from fedweave.deployment.keys import days_left
from fedweave.deployment.record import read_fleet
from fedweave.deployment.runs import CURRENT_RUN, delivered, finished_rounds, read_summary
from fedweave_core.errors import RunError


def describe(folder: Path) -> Iterator[str]:
    """Lines on the server, the run and each device. Raises RunError if the link is down."""
    fleet = read_fleet(folder)
    run = (folder / CURRENT_RUN).resolve()
    days = days_left((folder / "server.crt").read_bytes())
    yield f"Server:      {fleet.public_address(fleet.port)}"
    yield f"Certificate: {f'{days} days left' if days >= 0 else 'expired'}"
    yield f"Experiment:  {fleet.experiment}"
    if run.exists():
        yield f"Run:         {run}"
        yield f"Rounds done: {finished_rounds(run)}"
    if (score := read_summary(run).get("macro_f1")) is not None:
        yield f"Macro-F1:    {score:.3f}"
    try:
        with fleet_link(folder, fleet) as link:
            states = {node.name: node.status for node in link.nodes()}
            yield f"Running now: {'yes' if link.active_runs() else 'no'}"
    except RunError:
        raise RunError(
            f"The link does not answer. Start it with `sudo {folder / 'install.sh'}`, "
            "or see why it stopped with `journalctl -u fedweave-link`."
        ) from None
    holders = delivered(run)
    width = max(map(len, fleet.devices), default=0)
    yield f"Devices:     {len(fleet.devices)}"
    for name in sorted(fleet.devices):
        state = states.get(name, "not registered yet")
        state = "never connected" if state == "registered" else state
        yield f"  {name:{width}}  {state}{', has the model' if name in holders else ''}"
