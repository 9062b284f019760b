import json
import tomllib
from pathlib import Path

import pytest

from fedweave_core.errors import SettingsError
from fedweave_core.experiment import load_settings, parse_assignments
from fedweave_core.settings import Settings
from server_app.app import settings_from_run_config

ROOT = Path(__file__).parents[2]
MINIMAL = "data: samples.csv\nmodalities: {note: text}\n"


def experiment(folder, text):
    (folder / "e.yaml").write_text(text)
    return folder / "e.yaml"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("round: 5", "Unknown setting 'round'. Did you mean 'rounds'"),
        ("strategy: fedmak", "Did you mean 'fedmac'"),
        ("rounds: many", "'rounds'.*integer"),
        ("rounds: yes", "'rounds'.*number"),
        ("missing-rate: 30", "'missing-rate'.*less than or equal to 1"),
        ("learning-rate: .nan", "'learning-rate'.*finite"),
        ("rounds: 1\nRounds: 2", "'Rounds' is given twice"),
        ("classes: " + "[" * 5000, "nests more than"),
        ("rounds: &n 5\nseed: *n", "aliases are not read"),
        ("rounds: !!python/object/apply:int [5]", "not valid YAML"),
        pytest.param("#" * 10**6, "over 1 MB", id="too large"),
        ("strategy: msa\nprivacy-epsilon: 3", "looks at single devices"),
        ("strategy: fedcor\nprivacy-epsilon: 3", "looks at single devices"),
        ("strategy: autofed\nprivacy-epsilon: 3", "looks at single devices"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, line, message):
    with pytest.raises(SettingsError, match=f"e.yaml.*{message}"):
        load_settings(experiment(tmp_path, MINIMAL + line))


def test_spelling_of_keys_and_choices_does_not_matter(tmp_path):
    typed = load_settings(
        experiment(tmp_path, MINIMAL + "Missing_Rate: 1e-1\nstrategy: FedAvg\nhead: FSM")
    )
    assert (typed.missing_rate, typed.strategy, typed.head) == (0.1, "fedavg", "fsm")


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    path = experiment(tmp_path, MINIMAL)
    (tmp_path / "shell").mkdir()
    monkeypatch.chdir(tmp_path / "shell")
    assert load_settings(path).data == tmp_path / "samples.csv"
    assert load_settings(path, {"data": "x.csv"}).data == tmp_path / "shell" / "x.csv"


def test_overrides_reach_into_blocks(tmp_path):
    overrides = parse_assignments(["modalities.note.model=bert", "rounds=7"])
    settings = load_settings(experiment(tmp_path, MINIMAL), overrides)
    assert (settings.modalities["note"].kind, settings.modalities["note"].model) == ("text", "bert")
    assert settings.rounds == 7


def test_run_config_precedence(tmp_path):
    path = experiment(tmp_path, MINIMAL + "rounds: 9\nseed: 4\nhead: concat")
    config = {"experiment": str(path), "settings": json.dumps({"rounds": 8, "seed": 5}), "seed": 6}
    settings = settings_from_run_config(config)
    assert (settings.head, settings.rounds, settings.seed) == ("concat", 8, 6)


def test_every_shortcut_key_is_a_setting_and_every_setting_is_documented():
    names = {field.alias for field in Settings.model_fields.values()}
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert config.keys() - {"experiment", "settings", "out", "resume", "errand"} <= names
    manual = (ROOT / "docs" / "settings.md").read_text()
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_a_value_that_only_looks_like_a_date_names_its_file(tmp_path):
    (tmp_path / "x.yaml").write_text("dataset: watch\nclasses: [2024-13-45, b]")
    with pytest.raises(SettingsError, match=r"x\.yaml.*Quote it"):
        load_settings(tmp_path / "x.yaml")


def test_data_in_place_of_an_experiment_is_told_where_to_go(tmp_path):
    with pytest.raises(SettingsError, match="--set data="):
        load_settings(tmp_path)
