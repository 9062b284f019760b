"""What users are told about the reading of a modality's files."""

from collections.abc import Iterator, Sequence

from fedweave_core.modality import Modality
from fedweave_core.readers.signals.choice import Choice
from fedweave_core.readers.signals.headings import numbered
from fedweave_core.readers.signals.layout import Layout
from fedweave_core.readers.signals.recording import Track
from fedweave_core.readers.signals.roles import EVEN_CLOCK

_LOSSES_SHOWN = 5


def warnings_about(cells: Sequence[object], modality: Modality) -> Iterator[str]:
    """What the user may not expect, given the `modality` as it was set."""
    tracks = [cell for cell in cells if isinstance(cell, Track)]
    for choice, own in _by_layout(tracks):
        files = _named(own)
        if not modality.channels:
            for place, role in choice.left_out.items():
                if not role.is_sure:
                    yield (
                        f"{files}: {choice.title(place)} is left out, because {role.reason}. "
                        "If it is a sensor, list it in `channels`"
                    )
            if [choice.roles[place] for place in choice.time] == [EVEN_CLOCK] and (
                choice.time != (0,) or choice.layout.has_header
            ):
                yield (
                    f"{files}: {choice.title(choice.time[0])} is taken for the time, because it "
                    "rises evenly. Confirm that with `time`, or list it in `channels`"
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


def remarks_about(cells: Sequence[object]) -> list[str]:
    """Lines that say how each layout was read, and all that was left out."""
    tracks = list({id(cell): cell for cell in cells if isinstance(cell, Track)}.values())
    lines = []
    for choice, own in _by_layout(tracks):
        lines += [f"{_named(own)}: {', '.join(_manner(choice.layout))}", f"  {_clock(choice, own)}"]
        if any(track.has_open_date for track in own):
            lines.append("  dates: the month is taken to come first. If not, set `date-order`")
        if not all(choice.columns[place].heading for place in choice.channels):
            lines.append(
                f"  channels: the columns {', '.join(str(c + 1) for c in choice.channels):.200}"
            )
        if units := [unit for unit in dict.fromkeys(choice.units) if unit]:
            lines.append(f"  units as written: {', '.join(units):.200}")
        if blanks := sum(track.blanks for track in own):
            lines.append(f"  blank cells, filled in where the gap is short: {blanks:,}")
        lines += [f"  left out: {choice.title(c)}: {r.reason}" for c, r in choice.left_out.items()]
    return lines + [loss for track in tracks for loss in track.losses]


def _named(tracks: Sequence[Track]) -> str:
    return tracks[0].source + (f" and {len(tracks) - 1:,} more" if len(tracks) > 1 else "")


def _manner(layout: Layout) -> Iterator[str]:
    yield "a header" if layout.has_header else "no header"
    if separator := layout.splitter.separator:
        yield f"rows from line {layout.lines_above + 1}"
        if len(layout.columns) > 1:
            yield "separated by " + {"\t": "tabs", " ": "spaces"}.get(separator, f"'{separator}'")
    if any(column.decimal == "," for column in layout.columns):
        yield "decimal commas"
    yield from {column.date_order for column in layout.columns if column.date_order}


def _clock(choice: Choice, tracks: Sequence[Track]) -> str:
    origin = " and ".join(map(choice.title, choice.time))
    origin = "a start and a rate above the rows" if choice.layout.stated_clock else origin
    rates = [track.recorded_rate for track in tracks if track.recorded_rate]
    if not rates:
        return f"time: {origin}, in a unit that `time-unit` can give" if origin else "time: none"
    span = " to ".join(dict.fromkeys(f"{rate:.4g}" for rate in (min(rates), max(rates))))
    return f"time: {origin}, at {span} Hz"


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
