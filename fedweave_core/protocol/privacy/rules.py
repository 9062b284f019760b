"""What a private run's settings must state, so that no data has to."""

from collections.abc import Mapping

from fedweave_core.errors import SettingsError
from fedweave_core.modality import TIMED_KINDS, Modality
from fedweave_core.settings import Settings

LEAST_DELTA = 1e-20  # at the least epsilon, the sampler can still draw the noise for it


def check_private(settings: Settings, *, real: bool = False) -> None:
    """Raises SettingsError for whatever the guarantee would not cover."""
    problems = {
        "List the `classes`: found in the data, they would show a rare one. `fedweave inspect` "
        "prints the labels": not settings.classes,
        "Leave `secure-sum` on: without it, each device has only its own share of the noise": (
            not settings.secure_sum
        ),
        "Leave `start: random` out: rounds would show the server exact totals": (
            settings.start == "random"
        ),
        "Leave `folds` out: each fold would spend the budget again": settings.folds,
        "Leave `completion` out: the budget does not cover what it sends": (
            settings.completion.method != "mask"
        ),
        f"Raise `privacy-delta` to {LEAST_DELTA:g} or more": settings.privacy_delta < LEAST_DELTA,
        "Leave `privacy-scores: exact` out: it is for simulations": (
            real and settings.privacy_scores == "exact"
        ),
    }
    if found := [problem for problem, applies in problems.items() if applies]:
        raise SettingsError(f"`privacy-epsilon` needs other settings. {'. '.join(found)}.")
    if settings.dataset in (None, "manifest"):
        check_layout(settings.modalities, settings)


def check_layout(modalities: Mapping[str, Modality], settings: Settings) -> None:
    """Were the data to settle how it is read, one row could change all the others."""
    is_cut = any(modality.window for modality in modalities.values())
    for name, modality in modalities.items():
        if modality.kind == "signal" and not (modality.rate and modality.channels):
            raise SettingsError(
                f"With `privacy-epsilon`, give '{name}' its `rate` and `channels`. "
                "Without it, `fedweave inspect` prints what the files have."
            )
        if "*" in (modality.columns or ()):
            raise SettingsError(
                f"With `privacy-epsilon`, name the `columns` of '{name}', as in [a, b] or "
                "[first..last]. The values would decide which ones * takes."
            )
        if is_cut and settings.privacy_unit == "sample" and modality.kind not in TIMED_KINDS:
            raise SettingsError(
                f"Every window of a row repeats its '{name}', which `privacy-unit: sample` would "
                "not protect. Set `privacy-unit: recording`."
            )
