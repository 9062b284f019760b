"""`deploy status`, `deploy models` and the status page."""

import json

import pytest
from typer.testing import CliRunner

from fedweave.cli import app
from fedweave.deployment.status.facts import gather_status
from fedweave.deployment.status.page import StatusPage
from fedweave.deployment.status.text import describe
from tests.operated import append, recordings

HOSTILE = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture
def troubled(operated):
    """Version 2 lacks a rare class, one device is behind, and one has lost its manifest."""
    append(operated.manifest("a"), recordings("rare", 3, [HOSTILE]))
    operated.refresh()
    operated.off = {"c"}
    operated.deploy("rollback")
    operated.settle()
    operated.deploy("promote")
    operated.off = {"b"}
    operated.manifest("a").unlink()
    operated.settle()
    return operated


def test_json_has_the_facts_even_while_the_link_is_down(troubled):
    result = CliRunner().invoke(
        app, ["deploy", "status", "--json", "--fleet", str(troubled.folder)]
    )
    status = json.loads(result.stdout)
    assert result.exit_code and not status["link"] and status["current"] == 2
    a, b, c = status["devices"]
    assert [(d["version"], d["up_to_date"]) for d in (a, b, c)] == [
        (2, True),
        (1, False),
        (2, True),
    ]
    assert "DataError" in a["problem"] and str(troubled.root) not in a["problem"]
    assert c["accuracy"] > 0.8 and c["last_contact"] and c["problem"] is None
    listed = json.loads(troubled.deploy("models", "--json"))
    assert [version.pop("settings")["rounds"] for version in listed["versions"]] == [0, 0]
    assert listed == {"current": 2, "versions": status["versions"]}


def test_the_text_and_the_page_say_the_same_and_labels_stay_text(troubled):
    text = "\n".join(describe(gather_status(troubled.folder)))
    StatusPage(troubled.folder).update()
    page = (troubled.folder / "status.html").read_text()
    for words in ("version 1 (behind)", "Classes with too few samples", "a: ", "is not running"):
        assert words in text and words in page
    assert "\x1b" not in text and "<script>" not in page and "&lt;script&gt;" in page
    assert "://" not in page
