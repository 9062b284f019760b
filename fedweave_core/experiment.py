"""Resolve settings: defaults, then the experiment file, then overrides."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from fedweave_core.errors import SettingsError
from fedweave_core.schema import setting_name
from fedweave_core.settings import Settings

DEMO = {"dataset": "watch"}
DATA_SETTINGS = {"data", "dataset", "modalities"}
MAX_FILE_BYTES = 1_000_000
MAX_NESTING = 16


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would silently let the last one win."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := setting_name(key.value)) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice; keep one", problem_mark=key.start_mark
                )
            seen.add(name)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file that a user wrote."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SettingsError(f"{path} is over 1 MB. Pass an experiment file, not data.")
        content = _parse_yaml(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise SettingsError(
            f"{path} must hold `setting: value` lines, such as `data: samples.csv`."
        )
    return content


def _parse_yaml(text: bytes | str) -> Any:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise yaml.YAMLError(f"it nests more than {MAX_NESTING} levels deep")
        if isinstance(event, yaml.AliasEvent):  # a few lines of these can expand to gigabytes
            raise yaml.YAMLError(f"write the value of *{event.anchor} out; aliases are not read")
    try:
        return yaml.load(text, _StrictLoader)
    except ValueError as error:  # such as 2024-13-45, which looks like a date
        raise yaml.YAMLError(f"a value cannot be read ({error!s:.200}). Quote it") from error


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` strings as overrides. Values are YAML, and `a.b=1` reaches into a block."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingsError(f"--set takes KEY=VALUE, as in rounds=50, not '{assignment}'.")
        try:
            overrides[key.strip()] = _parse_yaml(value)
        except yaml.YAMLError as error:
            raise SettingsError(f"Cannot read the value of --set {key}: {error}") from error
    return overrides


def load_settings(
    experiment: Path | str | Settings | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    relative_to: Path | None = None,
) -> Settings:
    """Resolved settings. With no experiment and no data in `overrides`, those of the demo.

    A path in the file is relative to the file; one in `overrides`, to `relative_to` or else
    the working directory.
    """
    overrides = overrides or {}
    if isinstance(experiment, Settings):
        values = experiment.plain()
    elif experiment is not None:
        path = Path(experiment).expanduser()
        if path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
            raise SettingsError(
                f"{path} is no experiment file. If it is your data, name it as `data` in one, "
                f"or write `--set data={path}`."
            )
        values = Settings.parse(read_yaml(path), str(path)).anchored(path.parent).plain()
    elif DATA_SETTINGS & {setting_name(key) for key in overrides}:
        values = {}
    else:
        values = dict(DEMO)
    for key, value in overrides.items():
        _assign(values, key, value)
    is_path = isinstance(values.get("data"), str | os.PathLike | int | float | None)
    samples = None if is_path else values.pop("data")
    settings = Settings.parse(values).anchored(relative_to or Path.cwd())
    if not is_path:
        settings = _with_values(settings, samples)
    if not settings.dataset and not settings.modalities:
        settings = _with_modalities_of_folder(settings)
    return settings


def _with_values(settings: Settings, samples: Any) -> Settings:
    from fedweave_core.readers.sources.kept_values import keep
    from fedweave_core.readers.sources.plain_modalities import modalities_of_values
    from fedweave_core.readers.sources.python_values import sheet_of_values
    from fedweave_core.readers.sources.wanted import Wanted

    if settings.dataset:
        raise SettingsError(f"The `data` of the dataset '{settings.dataset}' must be a path.")
    sheet = sheet_of_values(samples, wanted := Wanted.by_settings(settings))
    if len(sheet.headings) == 1:
        raise SettingsError("`data` needs samples and their labels, as in the tuple (X, y).")
    sheet.locate(sheet.label)
    modalities = settings.modalities or modalities_of_values(sheet)
    return Settings.parse(
        settings.plain() | {"data": keep(sheet, wanted), "modalities": modalities}
    )


def _with_modalities_of_folder(settings: Settings) -> Settings:
    if not (settings.data and settings.data.is_dir()):
        absent = (
            f"{settings.data} does not exist. "
            if settings.data and not settings.data.exists()
            else ""
        )
        raise SettingsError(
            f"{absent}Say what the data holds, as in `modalities: {{photo: image, note: text}}`, "
            "or name a `dataset`. For a table with a column for each number, write "
            "`modalities: {features: {kind: vector, columns: '*'}}`."
        )
    from fedweave_core.readers.sources.plain_modalities import modalities_of_folder

    return settings.model_copy(update={"modalities": modalities_of_folder(settings.data)})


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    first, *rest = key.split(".")
    *blocks, last = [setting_name(first), *rest]
    for block in blocks:
        if not isinstance(values.setdefault(block, {}), dict):
            raise SettingsError(f"Cannot set '{key}': '{block}' is not a block of settings.")
        values = values[block]
    values[last] = value
