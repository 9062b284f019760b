"""The lines that users see at the end of a run."""

import heapq
import textwrap
from collections.abc import Iterator

from fedweave_core.score_text import (
    MOST_NAMED,
    counted,
    digits_for_samples,
    interval_note,
    share,
    share_within,
    text_table,
)
from server_app.scores.answers import MODELS, Summary, answers, compared_devices, devices_differ
from server_app.scores.caveats import caveats, has_noisy_scores

_WIDTH = 100
_MOST_DEVICES = 20


def describe(summary: Summary) -> str:
    """The scores, the answers that they give, and what they lack."""
    if summary["accuracy"] is None:
        return "\n".join([why_no_scores(summary), *caveats(summary)])
    lines = [f"Test scores {origin(summary)}:", *(f"  {line}" for line in _scores(summary))]
    for number, (question, paragraphs) in enumerate(answers(summary)):
        wrapped = [line for text in paragraphs for line in textwrap.wrap(text, _WIDTH - 2)]
        table = _devices(summary) if number == 0 else []
        lines += [question, *(f"  {line}" for line in wrapped + table)]
    return "\n".join(lines + caveats(summary))


def why_no_scores(summary: Summary) -> str:
    if has_noisy_scores(summary):
        return "There are no scores: the test samples are too few to stand out of the noise."
    return "There are no scores, because no device has test samples."


def origin(summary: Summary) -> str:
    """Which model the scores are of."""
    if folds := summary.get("folds"):
        return f"pooled over {len(folds)} folds (the saved model was then trained on all the data)"
    if summary["privacy"] and summary["rounds"]:
        return f"after round {summary['rounds']}"
    if not summary["rounds"]:
        return f"of the {summary['start']} start"
    if not summary["best_round"]:
        return f"of the {summary['start']} start, which no round beat on validation data"
    return f"at round {summary['best_round']} of {summary['rounds']}, chosen on validation data"


def _scores(summary: Summary) -> Iterator[str]:
    if has_noisy_scores(summary):
        for key, name in (("accuracy", "accuracy"), ("macro_f1", "macro-F1")):
            margin = summary["privacy"]["margins"][key]
            shown = f"{share(summary[key])}, give or take {margin:.2f} of noise" if margin else ""
            yield f"{name}  {shown or 'lost in the noise'}"
        return
    intervals = summary.get("intervals", {})
    yield f"accuracy  {_shown(summary['accuracy'], intervals.get('accuracy'))}"
    yield f"macro-F1  {_shown(summary['macro_f1'], intervals.get('macro_f1'))}"
    if intervals:
        yield interval_note(intervals)
    scored = [device for device in summary["devices"] if device["macro_f1"] is not None]
    if devices_differ(summary):
        common = sum(device.get("test") == "common" for device in scored)
        which = "" if common == len(scored) else f", for {common:,} of them"
        yield (
            f"macro-F1 over {len(scored):,} devices: mean {share(summary['mean_macro_f1'])}, "
            f"worst {share(summary['worst_macro_f1'])}"
            + f" (on the common test split{which})"
            * bool(common)
        )
    if len(summary["by_modalities"]) > 1:
        for name, scores in list(summary["by_modalities"].items())[:MOST_NAMED]:
            samples = scores.get("test_samples", summary["test_samples"])
            part = f", on the {counted(samples, 'samples')} with that" * (
                samples < summary["test_samples"]
            )
            yield f"macro-F1 with {name}: {_shown(scores['macro_f1'], None)}{part}"


def _devices(summary: Summary) -> list[str]:
    if len(devices := compared_devices(summary)) < 2:
        return []
    count = len(devices) if len(devices) <= _MOST_DEVICES else _MOST_DEVICES // 4
    rows = [
        [
            d["name"],
            *(share(d[m]["accuracy"], digits_for_samples(d["test_samples"])) for m in MODELS),
        ]
        for d in heapq.nsmallest(count, devices, key=lambda d: d["personal"]["accuracy"])
    ]
    return text_table([["device" if count == len(devices) else "weakest devices", *MODELS], *rows])


def _shown(score: float | None, interval: list[float] | None) -> str:
    if score is None:
        return "withheld, as it would show one device's labels"
    return share_within(score, interval)
