"""A sheet's samples as a trained model takes them: nothing is learned, and nothing is split."""

from collections.abc import Mapping

from fedweave_core.modality import Modality
from fedweave_core.readers.manifest.cells import read_and_cut
from fedweave_core.readers.manifest.number_columns import number_columns
from fedweave_core.readers.manifest.sheet import Sheet
from fedweave_core.samples import SampleTable


def samples_for_model(sheet: Sheet, modalities: Mapping[str, Modality]) -> SampleTable:
    """At least one sample for every row."""
    cut = read_and_cut(sheet, modalities, number_columns(sheet, modalities.values()), learn=False)
    count = len(cut.rows)
    return SampleTable(
        dict(modalities),
        cut.cells,
        [""] * count,
        ["test"] * count,
        source_rows=cut.rows,
        spans=cut.spans,
        recorded_rates=cut.recorded_rates(cut.rows),
    )
