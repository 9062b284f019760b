"""The classes of a sheet's rows. A stray label never becomes one of them in silence."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import median_low

from fedweave_core.errors import DataError
from fedweave_core.progress import log
from fedweave_core.protocol.model_spec import MAX_CLASSES
from fedweave_core.protocol.policy import MIN_CLASS_SAMPLES
from fedweave_core.readers.manifest.sheet import Sheet, as_text
from fedweave_core.readers.names import Key, class_key, name_key, unify

_SUMMARY = re.compile(
    r"(.+ )?(sub-?)?totals?( .*)?:?|(sum|average|mean|count|summe|gesamt|totale?):?", re.IGNORECASE
)
_NO_ANSWER = re.compile(r"#(n/a|ref!|value!|name\?|div/0!|num!)|n/a|nan|null|<na>|\\n")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)
_FOOTER_ROWS = 5
_MANY_CLASSES = 30
_TIMES_AS_COMMON = 5
_ROWS_OF_A_CLASS = 10  # beside such classes, a label with one row is suspect
_NAMED = 5
_IF_IT_IS_ONE = "If it is a class, list all classes in the setting `classes`."


def without_stray_rows(sheet: Sheet, classes: Sequence[str]) -> Sheet:
    """Leave out a spreadsheet's totals and a half-written last line, and say so."""
    if not (sheet.lines and isinstance(sheet.lines[0], int)):
        return sheet  # only a table's file has them
    labels, known = (
        list(map(cache(name_key), sheet.require(sheet.label))),
        set(map(name_key, classes)),
    )
    counts, last = Counter(labels), len(labels) - 1

    def is_no_class(row: int) -> bool:
        most = MIN_CLASS_SAMPLES - 1 if labels[row].endswith("total") else 1
        return not labels[row] or (counts[labels[row]] <= most and labels[row] not in known)

    strays = {}
    if suspects := list(filter(is_no_class, range(len(labels)))):
        first = as_text(sheet.columns[0])
        for row in suspects:
            word = labels[row]
            if row > last - _FOOTER_ROWS and _SUMMARY.fullmatch(first[row]):
                word = first[row] if len(first[row].split()) <= 2 else word
            if _SUMMARY.fullmatch(word) and (word.endswith("total") or row > last - _FOOTER_ROWS):
                strays[row] = f"'{word}' sums up other rows"
    if sheet.ends_abruptly and last > 0:
        is_cut = any(other != labels[last] and other.startswith(labels[last]) for other in counts)
        ends_in_label = sheet.locate(sheet.label) == len(sheet.headings) - 1
        if sheet.lacks_last_cells or (ends_in_label and is_no_class(last) and is_cut):
            strays.setdefault(last, "it is only half written")
    # Where hardly a label repeats, being the only one says nothing.
    if not strays or (len(counts) > len(labels) - len(strays) and not sheet.lacks_last_cells):
        return sheet
    for row, reason in strays.items():
        log.warning("%s is left out: %s.", sheet.where(row), reason)
    return sheet.select(row for row in range(len(labels)) if row not in strays)


def read_labels(sheet: Sheet, classes: Sequence[str], key: Key) -> list[str]:
    """Each row's label, spelled as in `classes`, or else as most rows spell it."""
    written = sheet.require(sheet.label)
    labels = unify(written, classes, key)
    if "" in labels:
        raise DataError(
            f"{sheet.where(labels.index(''))} has no label ({labels.count('')} such rows in all). "
            "Fill it in or delete the row."
        )
    if (count := len(set(labels))) > MAX_CLASSES:
        raise _not_classes(sheet, f"{count:,} different labels, and the limit is {MAX_CLASSES:,}")
    pairs = sorted(set(zip(written, labels, strict=True)))
    if joined := [f"'{a}' as '{b}'" for a, b in pairs if name_key(a) != name_key(b)]:
        more = ", and so on" * (len(joined) > _NAMED)
        log.warning("%s: reading the label %s%s.", sheet.name, ", ".join(joined[:_NAMED]), more)
    return labels


def check_classes(
    sheet: Sheet, labels: Sequence[str], classes: Sequence[str], *, is_everything: bool
) -> None:
    """Raises DataError for labels that are no classes, unless they are listed as such.

    What is rare on one device may be common on others, so it counts only if this `is_everything`.
    """
    listed = set(classes)
    counts = Counter(label for label in labels if label not in listed)
    has_folders_of_files = sheet.of_folders and len(labels) >= 2 * len(counts)
    if not has_folders_of_files:
        _refuse_measurements(sheet, counts, is_everything and not sheet.of_logs)
        _refuse_placeholders(sheet, labels, counts)
    for label, meant in _misspelt(counts, Counter(labels)).items():
        problem = (
            f"{sheet.where(labels.index(label))}: the rare label '{label}' looks like a "
            f"misspelling of '{meant}'. Correct it. {_IF_IT_IS_ONE}"
        )
        if is_everything:
            raise DataError(problem)
        log.warning("%s", problem)
    lone = [label for label, count in counts.items() if count == 1]
    if is_everything and lone and median_low(map(counts.__getitem__, labels)) >= _ROWS_OF_A_CLASS:
        named = ", ".join(
            f"'{own:.40}' ({sheet.place(labels.index(own))})" for own in lone[:_NAMED]
        )
        more = f" and {len(lone) - _NAMED} more" * (len(lone) > _NAMED)
        log.warning("%s: only one row has the label %s%s. Check it.", sheet.name, named, more)


def _refuse_placeholders(sheet: Sheet, labels: Sequence[str], counts: Counter[str]) -> None:
    signs = {label for label in counts if not any(map(str.isalnum, label))}
    for label in counts:
        is_placeholder = signs == {label} and label in ("?", "-", "--")
        if is_placeholder or _NO_ANSWER.fullmatch(name_key(label)):
            raise DataError(
                f"{sheet.where(labels.index(label))} has '{label}' for a label ({counts[label]} "
                f"such rows in all). Fill it in or delete the row. {_IF_IT_IS_ONE}"
            )


def _refuse_measurements(sheet: Sheet, counts: Counter[str], is_everything: bool) -> None:
    if len(counts) < _MANY_CLASSES:
        return
    numbers = [label for label in counts if _NUMBER.fullmatch(label)]
    fractions = [label for label in numbers if not name_key(label).lstrip("-").isdigit()]
    are_rare = median_low(counts.values()) < MIN_CLASS_SAMPLES
    # Numbered classes run from 0 or 1 without a gap, or else hold most rows in common ones.
    are_numbered = {name_key(label) for label in counts} >= set(map(str, range(1, len(counts))))
    are_numbered |= 4 * sum(n for n in counts.values() if n < _ROWS_OF_A_CLASS) < counts.total()
    if (
        (2 * len(fractions) > len(counts) and (are_rare or len(counts) > 10 * _MANY_CLASSES))
        or (is_everything and are_rare and not are_numbered and 10 * len(numbers) > 9 * len(counts))
        or (is_everything and 10 * len(counts) > 9 * counts.total())
    ):
        examples = ", ".join(f"{label:.30}" for label in list(counts)[:3])
        found = f"{len(counts):,} different labels in {counts.total():,} rows, such as {examples}"
        raise _not_classes(sheet, found, " If these are classes, list them in `classes`.")


def _not_classes(sheet: Sheet, found: str, remedy: str = "") -> DataError:
    return DataError(
        f"{sheet.name} has {found}. fedweave classifies, so `{sheet.label}` must hold a class, "
        "not an id or a measurement. Name another column as `label`, or sort the values into a "
        f"few classes, such as low and high.{remedy}"
    )


def _misspelt(unlisted: Counter[str], counts: Counter[str]) -> dict[str, str]:
    """Rare labels that are a slip of the keyboard away from a common one."""
    key, found = class_key(), {}
    rare = [label for label, count in unlisted.items() if count < MIN_CLASS_SAMPLES]
    common = {key(label): label for label, count in counts.items() if count >= _TIMES_AS_COMMON}
    for label in rare:
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        own = key(label)
        for other, _, _ in process.extract(own, list(common), scorer=OSA.distance, score_cutoff=1):
            # `type a` and `type b`, or `level 1` and `level 2`, differ on purpose.
            words = set(re.findall(r"\w+|\S", own)) ^ set(re.findall(r"\w+|\S", other))
            is_slip = all(word.isalpha() and len(word) > 3 for word in words)
            if is_slip and counts[common[other]] >= _TIMES_AS_COMMON * counts[label]:
                found[label] = common[other]
    return found
