import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fedweave
from fedweave.flower.app_bundle import build_app, copy_project, project_files

ROOT = Path(fedweave.__file__).parents[1]
PACKAGES = {name.partition("/")[0] for name in project_files() if name.endswith("/__init__.py")}
SCRIPT = """
import fedweave
try:
    fedweave.{call}
except fedweave.FedweaveError as error:
    print(error)
"""


def python(folder, *arguments, installed=ROOT):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("name", sorted(PACKAGES - {"fedweave", "fedweave_core", "deploy"}))
def test_a_module_beside_the_script_is_named_and_not_run(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('it was run')")
    (tmp_path / "train.py").write_text(SCRIPT.format(call="run(rounds=1)"))
    message = python(tmp_path, "train.py").stdout
    assert message.startswith(f"{tmp_path / name}.py hides") and "Rename it" in message


@pytest.mark.parametrize("first", ["", "import models"])
@pytest.mark.parametrize("file", ["models.py", "models/__init__.py"])
def test_a_module_or_package_is_named_whether_or_not_it_was_imported(tmp_path, file, first):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    message = python(tmp_path, "-c", first + SCRIPT.format(call="load('run')")).stdout
    assert message.startswith(f"{tmp_path / Path(file).parts[0]} hides")


def test_the_command_line_names_it_without_a_traceback(tmp_path):
    (file := tmp_path / "models.py").write_text("raise SystemExit('it was run')")
    done = python(tmp_path, "-m", "fedweave", "run")
    assert done.returncode == 1 and done.stderr.startswith(f"Error: {file} hides")


def test_a_folder_of_weights_and_a_deploy_script_hide_nothing_from_a_run(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "deploy.py").write_text("raise SystemExit('it was run')")
    (tmp_path / "x.yaml").write_text("modalities: {wrist: signal}")
    assert (
        python(
            tmp_path, "-m", "fedweave", "deploy", "init", "x.yaml", "--host=localhost"
        ).returncode
        == 0
    )


def test_our_own_copies_hide_nothing(tmp_path):
    site, bundle = tmp_path / "site", tmp_path / "bundle"
    copy_project(site)
    zipfile.ZipFile(io.BytesIO(build_app())).extractall(bundle)
    for folder in (ROOT, tmp_path, bundle):  # as Flower does, the bundle comes first on the path
        done = python(folder, "-m", "fedweave", "run", "--help", installed=site)
        assert done.returncode == 0, done.stderr
