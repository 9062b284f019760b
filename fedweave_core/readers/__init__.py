"""From files to a sample table: a user's manifest, a public data set or a plug-in reader."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fedweave_core.errors import DataError, SettingsError, suggest
from fedweave_core.modality import FILE_KEYS, SIGNAL_KEYS, Modality, with_sound
from fedweave_core.plugins import load_plugin
from fedweave_core.protocol.split_choice import Instruction
from fedweave_core.samples import SampleTable
from fedweave_core.schema import setting_name
from fedweave_core.settings import Settings

if TYPE_CHECKING:
    from fedweave_core.readers.sources.opening import Source

DATASETS = {
    name: f"fedweave_core.readers.datasets.{name.replace('-', '_')}:read"
    for name in (
        "crisis-mmd",
        "fsdd",
        "mvsa-single",
        "oxford-pet",
        "ucf101",
        "uci-har",
        "ur-fall",
        "watch",
    )
}


def read_samples(
    settings: Settings,
    *,
    own_device: bool = False,
    instruction: Instruction | None = None,
    device: str = "",
) -> SampleTable:
    """The samples that `settings` names, with every modality resolved.

    With `own_device`, `data` is the manifest of a real `device`, and may lack some modalities.
    It is split by the fleet's `instruction`, or else as before the fleet has chosen.
    """
    instruction = (instruction or Instruction()) if own_device else None
    is_table = settings.data and settings.data.suffix.lower() in (".csv", ".xlsx")
    if is_manifest(settings) or (own_device and is_table):
        from fedweave_core.readers.manifest.reader import read_manifest, sheet_of

        sheet = sheet_of(settings, own_device=own_device)
        return read_manifest(sheet, settings, instruction, device)

    from fedweave_core.readers.splits.for_dataset import split_table

    table = load_plugin("reader", str(settings.dataset), DATASETS)(settings)
    _check_table(table, settings)
    table = split_table(table, settings, instruction)
    return _select(table, settings.modalities or table.modalities)


def is_manifest(settings: Settings) -> bool:
    """Whether `data` is the user's own, and needs no reader of a data set."""
    return settings.dataset in (None, "manifest")


def read_unlabelled(source: "Source", modalities: dict[str, Modality]) -> SampleTable:
    """Samples to predict, from any subset of `modalities`."""
    from fedweave_core.readers.manifest.unlabelled import samples_for_model
    from fedweave_core.readers.sources.opening import open_source
    from fedweave_core.readers.sources.wanted import Wanted

    return samples_for_model(open_source(source, Wanted(modalities)), modalities)


def _check_table(table: object, settings: Settings) -> None:
    reader = f"The reader '{settings.dataset}'"
    if not isinstance(table, SampleTable):
        raise DataError(f"{reader} must return a SampleTable, not {type(table).__name__}.")
    if not len(table):
        raise DataError(f"{reader} found no samples in {settings.data}. Check `data`.")
    columns: list[Sequence[object]] = [table.cells.get(name, []) for name in table.modalities]
    columns += [c for c in (table.splits, table.devices, table.groups) if c is not None]
    if any(len(column) != len(table) for column in columns):
        raise DataError(f"{reader} must give every column one entry per label.")
    if unknown := set(table.splits) - {"train", "val", "test"}:
        raise DataError(f"{reader} gave the split {unknown.pop()!r}. Use train, val or test.")


def _select(table: SampleTable, wanted: dict[str, Modality]) -> SampleTable:
    """The `wanted` modalities of a data set, each with the user's choices laid over it."""
    modalities, cells = {}, {}
    for name, choice in with_sound(wanted).items():
        source = name if name in table.modalities else choice.column or name
        if source not in table.modalities:
            raise SettingsError(
                f"This data set has no modality '{source}'. {suggest(source, table.modalities)} "
                f"It has {', '.join(table.modalities)}."
            )
        offered = table.modalities[source]
        if choice.kind != offered.kind and (offered.kind, choice.kind) != ("video", "audio"):
            raise SettingsError(f"'{source}' is of kind {offered.kind} here, not {choice.kind}.")
        for fixed in (*SIGNAL_KEYS, *FILE_KEYS, "window", "stride"):
            if getattr(choice, fixed) not in (None, getattr(offered, fixed)):
                key = setting_name(fixed)
                raise SettingsError(f"This data set fixes the `{key}` of '{name}'. Leave it out.")
        base = offered if choice.kind == offered.kind else choice
        modalities[name] = base.model_copy(update=choice.model_dump(exclude_defaults=True))
        cells[name] = table.cells[source]
    return replace(table, modalities=modalities, cells=cells)
