"""The same readings in a random mix of layouts give the same steps, or a named cause."""

import random
import re
from datetime import UTC, datetime

import numpy as np
import pytest

from fedweave_core.errors import SettingsError
from fedweave_core.samples import Unreadable

RATE, MIDNIGHT = 50, 1_733_961_600  # 12 December 2024
PREAMBLES = [
    [],
    ["Logger 3000", "Serial: 17", ""],
    ["# rate = 50 Hz", "# 3 axes"],
    ["Start Time 23:59:55", "Notes\0\0\0\0", "-----------"],
    ["Range|8", "Resolution|0.0039"],
]


def date(pattern):
    return lambda time: datetime.fromtimestamp(MIDNIGHT - 1 + time, UTC).strftime(pattern)[:-3]


CLOCKS = {
    "time": lambda time: f"{time:.2f}",
    "elapsed (s)": lambda time: f"{5 + time:.3f}",
    "epoch (ms)": lambda time: f"{round((MIDNIGHT + time) * 1000)}",
    "Timestamp": lambda time: f"{MIDNIGHT + time:.2f}",
    "time (01:00)": date("%Y-%m-%dT%H:%M:%S.%f"),
    "when": date("%d/%m/%Y %H:%M:%S.%f"),
    "Date Time": date("%Y-%m-%d %H:%M:%S:%f"),
    "clock": date("%H:%M:%S.%f"),
}


def write(steps, rng):
    """The text, whether it has a clock, and the row that was damaged."""
    count, separator = len(steps), rng.choice([",", ",", ", ", ";", "\t", "|", " "])
    comma = separator != "|" and rng.random() < (0.1 if "," in separator else 0.4)
    spell = rng.choice(["{:.3f}", "{:g}", "{:.6E}", "{:,.3f}", "{:,g}"]).format
    grouping = rng.choice([".", " ", "\u202f"] if comma else [",", ",", "'"])

    def number(value):
        return spell(value).translate({ord(","): grouping, ord("."): "," if comma else "."})

    def stamp(name, time):
        return CLOCKS[name](time).replace(".", "," if comma else ".")

    has_header = rng.random() < 0.7
    columns = [
        (name, [number(v) for v in own]) for name, own in zip("xyz", steps.T.tolist(), strict=True)
    ]
    clocks = rng.sample(list(CLOCKS), rng.choice([0, 1, 1, 1, 2]))
    extras = {"activity": ["Walking"] * count}
    if has_header:
        extras |= {
            "gesture": ["3"] * count,
            "Direction": ["NaN"] * count,
            "subject_id": ["7"] * count,
        }
        extras |= {"packet": [str((n + 200) % 256) for n in range(count)]}
    for name in rng.sample(list(extras), rng.randint(0, min(2, len(extras)))):
        columns.insert(rng.randint(0, len(columns)), (name, extras[name]))
    for name in clocks:
        columns.insert(
            rng.choice([0, 0, len(columns)]), (name, [stamp(name, n / RATE) for n in range(count)])
        )
    names = [name for name, _ in columns]
    rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
    damage, damaged = (
        rng.choice(["", "", "cell", "end", "nul", "header"]),
        rng.randrange(1, count - 1),
    )
    if damage == "cell":
        rows[damaged][names.index("y")] = "ERR"
    units = rng.choice(["", "", "heading", "row"])
    head = [[f"{n} (g)" if n in "xyz" and units == "heading" else n for n in names]]
    head += [["g" if name in "xyz" else "-" for name in names]] * (units == "row")
    closing = rng.choice(["", "", separator.strip(), ";"])

    def line(cells):
        quoted = [f'"{c}"' if (separator.strip() or separator) in c else c for c in cells]
        return separator.join(quoted) + closing

    lines = [line(row) for row in rows]
    if damage == "header" and has_header:
        lines.insert(damaged, line(head[0]))
    if damage == "nul":
        lines[damaged] = "\0" * 64 + lines[damaged]
    above = [text.replace("|", separator) for text in rng.choice(PREAMBLES)]
    end = line(rows[-1][:1])[: rng.randint(1, 4)] if damage == "end" else ""
    text = "\n".join([*above, *map(line, head * has_header), *lines, end])
    text = rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
    return text, bool(clocks), damaged if damage == "cell" else None


@pytest.mark.parametrize("seed", range(4))
def test_random_layouts_give_the_same_steps_or_a_named_cause(learn, seed):
    stopped = 0
    for case in range(100 * seed, 100 * seed + 100):
        rng, numbers = random.Random(case), np.random.default_rng(case)
        size = rng.choice([30, 30, 120, 120, 450, 1100]), 3
        steps = (numbers.normal(size=size) * rng.choice([1, 1, 900])).round(rng.choice([0, 2, 2]))
        text, has_clock, damaged = write(steps, rng)
        try:
            modality, track = learn(text)
        except SettingsError as error:
            track = Unreadable(str(error))
        if isinstance(track, Unreadable):
            assert re.search(r"0\.csv.*`[a-z-]+", track.reason), (case, track.reason, text[:400])
            stopped += 1
            continue
        assert track.steps.shape == steps.shape, (case, modality, text[:400])
        if damaged:
            assert "'ERR' is no number" in "".join(track.losses), (case, text[:400])
            steps[damaged, 1] = steps[[damaged - 1, damaged + 1], 1].mean()
        assert np.allclose(track.steps, steps, rtol=1e-5, atol=1e-4), (case, text[:400])
        assert modality.rate == (RATE if has_clock else None), (case, text[:400])
    assert stopped <= 5
