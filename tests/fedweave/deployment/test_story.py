"""A fleet of real SuperNodes, over weeks. Only the bytes on the devices count."""

import json

import pytest

import fedweave
from benchmarks.local_fleet import LocalFleet
from fedweave.deployment.server import find_nginx
from fedweave.deployment.versions.store import read_history
from tests.operated import EXPERIMENT, append, recordings, shuffle_labels

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_nginx(), reason="needs nginx")]

PATIENCE = 900

# Loaded into one SuperNode, to leave it as a run does that ends while the node receives a message.
ONE_REPLY_BEHIND = """
import sys
if "flower-supernode" in " ".join(sys.orig_argv[:2]):
    from flwr.supernode import start_client_internal as node
    push = node._push_messages
    node._push_messages = lambda **_: setattr(node, "_push_messages", push)
"""


class Story:
    def __init__(self, root):
        self.manifests = {name: root / f"{name}.csv" for name in "abcd"}
        for name, manifest in self.manifests.items():
            recordings(name).to_csv(manifest, index=False)
        founders = {name: self.manifests[name] for name in "abc"}
        self.fleet = LocalFleet(root, EXPERIMENT | {"refresh-hours": 0.01}, manifests=founders)
        self.services, self.deploy = self.fleet.services, self.fleet.deploy
        (root / "site").mkdir()
        (root / "site/sitecustomize.py").write_text(ONE_REPLY_BEHIND)
        self.services["c"].environment["PYTHONPATH"] = str(root / "site")
        self.homes = {name: self.fleet.bundle(name) for name in self.manifests}

    def version(self, number):
        """Wait for it, and return it with its bytes."""
        self.wait_until(lambda: read_history(self.fleet.folder).last_number >= number)
        content = (self.fleet.folder / f"versions/{number}/model.safetensors").read_bytes()
        return read_history(self.fleet.folder).version(number), content

    def folder(self, name):
        return self.homes[name] / "state/model"

    def held(self, name):
        path = self.folder(name) / "model.safetensors"
        return path.read_bytes() if path.exists() else None

    def predicts(self, name, label):
        rows = recordings("unseen", 10, [label])
        return (fedweave.load(self.folder(name)).predict(rows)["prediction"] == label).mean() > 0.7

    def wait_until(self, happened):
        self.fleet.wait_until(happened, PATIENCE)

    def wait_for(self, content, names):
        def done(name):
            return (
                self.held(name) == content and (self.folder(name) / "personal.safetensors").exists()
            )

        self.wait_until(lambda: all(map(done, names)))

    def status(self):
        return json.loads(self.deploy("status", "--json"))

    def said(self, words):
        return self.services["run"].log.read_text().count(words)


def test_a_fleet_keeps_learning(tmp_path):
    story = Story(tmp_path)
    with story.fleet.running():
        _, first = story.version(1)
        story.wait_for(first, "abc")

        # A new class on one device is learned unasked, although the server dies on the way.
        secret = recordings("secret", 30, ["secret"])
        append(story.manifests["c"], secret)
        story.wait_until(lambda: story.said("The secure sum covers") == 2)
        for service in ("run", "link"):
            story.services[service].processes()[0].kill()
        assert all(story.predicts(name, "run") for name in "abc")
        version, second = story.version(2)
        assert version.cause == "a new class or sensor" and not version.held_back
        story.wait_for(second, "abc")
        assert story.predicts("a", "secret")

        # A bad labelling is held back.
        sound = story.manifests["b"].read_bytes()
        shuffle_labels(story.manifests["b"])
        version, third = story.version(3)
        assert version.held_back and third != second
        story.wait_until(lambda: "held back" in (story.fleet.folder / "status.html").read_text())
        assert [story.held(name) for name in "abc"] == [second] * 3

        # A rollback reaches a device that is offline, and one that is killed as it arrives.
        story.services["b"].terminate()
        story.deploy("rollback")
        story.manifests["b"].write_bytes(sound)
        story.wait_until(lambda: story.services["a"].processes("flwr-clientapp"))
        for process in story.services["a"].processes("worker.loop"):
            process.kill()
        story.wait_for(first, "ac")
        assert story.held("b") == second
        story.wait_until(lambda: [d["version"] for d in story.status()["devices"]] == [1, 2, 1])
        story.services["b"].start()
        story.wait_for(first, "abc")
        assert story.status()["rolled_back"] and story.status()["versions"][-1]["number"] == 3

        # A forgotten device leaves no trace.
        story.services["c"].terminate()
        story.deploy("remove-node", "c", "--forget")
        version, fourth = story.version(4)
        assert version.contributors == ["a", "b"] and "secret" not in version.classes
        story.wait_for(fourth, "ab")
        story.wait_until(lambda: all(d["up_to_date"] for d in story.status()["devices"]))
        theirs = set(story.fleet.folder.glob("bundles/c.*/**/*"))
        for path in set(story.fleet.folder.rglob("*")) - theirs:
            if path.is_file() and (content := path.read_bytes()):
                for model in (first, second, third):
                    assert model[:400] not in content, path

        # A new device gets the model, and then goes into the next.
        story.fleet.add_node("d", story.manifests["d"]).start()
        story.wait_until(lambda: story.held("d"))
        assert story.held("d") == fourth
        version, fifth = story.version(5)
        assert version.contributors == ["a", "b", "d"]
        if version.held_back:  # by chance, on some fifty test samples
            story.deploy("promote")
        story.wait_for(fifth, "abd")
        assert story.predicts("d", "walk")
        # The node that began a reply behind has caught up, and needs no nudge for each message.
        heard = story.services["c"].log.read_text()
        assert 0 < 2 * heard.count("Receiving: query") < heard.count("Receiving: train")
