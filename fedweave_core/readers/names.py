"""Which spellings of a heading, class, device or group are one name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence


def heading_key(heading: str) -> str:
    """What two spellings of a heading share: `Wrist_Acc` is `wrist acc`."""
    return re.sub(r"[\W_]+", "", name_key(heading)) or heading.strip()


def name_key(name: str) -> str:
    """What two spellings of a class, device or group share: `Cat ` is `cat`, and `1.0` is `1`."""
    key = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", key)


def unify(names: Sequence[str], preferred: Iterable[str] = ()) -> list[str]:
    """`names`, each in its preferred spelling, or else its most common one."""
    counts = Counter(names)
    spelling = {
        name_key(name): " ".join(name.split())
        for name in sorted(counts, key=lambda name: (counts[name], name))
    } | {name_key(name): name for name in preferred}
    respelt = {name: spelling[name_key(name)] for name in counts}
    return [respelt[name] for name in names]
