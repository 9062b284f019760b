"""Which spellings of a heading, class, device or group are one name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from fedweave_core.samples import Split
from fedweave_core.settings import Settings

Key = Callable[[str], str]

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_LETTER = r"[^\W\d_]"
# Signs, and marks between digits, tell classes apart: A+ and A-, C and C#, 1.5 and 15.
_CLASS_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[\u00ad\u200b\u2060\ufeff]|\x1b\[[\d;]*m", ""),  # invisible, or a terminal's colours
        (r"^[\"'\u201c\u2018](.+)[\"'\u201d\u2019]$", r"\1"),
        (r"(?<=[\w)])[.,;]$", ""),
        (r"\u2019", "'"),
        (r"^\u2212", "-"),
        (rf"(?<={_LETTER}{{2}})[ _\-\u2010-\u2014]+(?={_LETTER}{{2}})", ""),
        (rf"(?<={_LETTER}{{2}})[ _]+(?=\d)", ""),
        (r"(?<=[^\W_])_+(?=[^\W_])", " "),
    )
]


@lru_cache(maxsize=4096)
def heading_key(heading: str) -> str:
    """What two spellings of a heading share: `Wrist_Acc` is `wrist acc`."""
    return re.sub(r"[\W_]+", "", name_key(heading)) or heading.strip()


def name_key(name: str) -> str:
    """What two spellings of a name share: `Cat ` is `cat`, and `1.0` is `1`. Splits hash it."""
    key = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", key)


def class_key(classes: Iterable[str] = ()) -> Key:
    """A function that is equal for the spellings of one class: `sit_down.` is `Sit down`.

    The known `classes` stay apart, however alike they are.
    """
    exact = [name_key(name) for name in classes]
    loose, known = {_loosely(key): key for key in reversed(exact)}, set(exact)

    def key(label: str) -> str:
        if (own := name_key(label)) in known:
            return own
        own = _loosely(own)
        return loose.get(own, own)

    return key


def label_key(settings: Settings, classes: Iterable[str] = ()) -> Key:
    """How a run matches labels. Joining more of them would move the rows of a first split."""
    return name_key if settings.split_version == 1 else class_key(settings.classes or classes)


def unify(names: Sequence[str], preferred: Iterable[str] = (), key: Key = name_key) -> list[str]:
    """`names`, each in its preferred spelling, or else its most common one."""
    counts = Counter(names)
    keys = {name: key(name) for name in counts}
    spelling = {
        keys[name]: " ".join(name.split())
        for name in sorted(counts, key=lambda name: (counts[name], name))
    } | {key(name): name for name in preferred}
    return [spelling[keys[name]] for name in names]


def _loosely(key: str) -> str:
    key = key.translate(_FULL_WIDTH)
    for pattern, replacement in _CLASS_SPELLINGS:
        key = pattern.sub(replacement, key)
    return name_key(key)
