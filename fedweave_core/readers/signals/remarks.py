"""What users are told about the reading of a modality's files."""

from collections.abc import Iterator, Sequence

from fedweave_core.modality import Modality
from fedweave_core.readers.signals.choice import Choice
from fedweave_core.readers.signals.headings import numbered
from fedweave_core.readers.signals.recording import Track

_LOSSES_SHOWN = 5


def warnings_about(cells: Sequence[object], modality: Modality) -> Iterator[str]:
    """What the user may not expect, given the `modality` as it was set."""
    tracks = [cell for cell in cells if isinstance(cell, Track)]
    for choice, own in _by_layout(tracks):
        files = own[0].source + (f" and {len(own) - 1:,} more" if len(own) > 1 else "")
        if not modality.channels:
            for place, role in choice.left_out.items():
                if not role.by_name:
                    yield (
                        f"{files}: {choice.title(place)} is left out, because {role.reason}. "
                        "If it is a sensor, list it in `channels`"
                    )
        elif _skips_time(choice, modality):
            yield (
                f"{files}: `channels` counts from after the time column, so it begins with "
                f"{choice.title(choice.channels[0])}. To count that column too, set `time: 1`"
            )
    losses = [loss for track in tracks for loss in track.losses]
    yield from losses[:_LOSSES_SHOWN]
    if len(losses) > _LOSSES_SHOWN:
        yield f"{len(losses) - _LOSSES_SHOWN:,} more such losses: `fedweave inspect` lists them"


def _skips_time(choice: Choice, modality: Modality) -> bool:
    wanted = tuple(modality.channels or ())
    is_picked = wanted != numbered(len(wanted)) and not modality.header
    return is_picked and wanted == tuple(map(str, choice.channels))


def _by_layout(tracks: Sequence[Track]) -> list[tuple[Choice, list[Track]]]:
    """The commonest first."""
    found: dict[int, tuple[Choice, list[Track]]] = {}
    for track in tracks:
        if track.choice:
            found.setdefault(id(track.choice), (track.choice, []))[1].append(track)
    return sorted(found.values(), key=lambda pair: -len(pair[1]))
