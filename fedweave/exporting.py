"""Export a run's model to ONNX, and check the file against torch."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from fedweave.prediction import load
from fedweave_core.errors import RunError, needs_extra
from fedweave_core.modality import set_members
from fedweave_core.paths import write_atomically
from fedweave_core.stored.model_file import StoredModel
from fedweave_core.stored.personal_file import Personal
from models.classifier import onnx_inputs
from models.linear_start import LinearStart
from models.network import Network, unflatten
from models.personal import personal_logits

TOLERANCE = 1e-3
CHECKED_SAMPLES = 256


class _Graph(nn.Module):
    """The classifier without Python control flow: every model runs, and a mask picks one."""

    def __init__(self, stored: StoredModel, personal: Personal | None) -> None:
        super().__init__()
        self.spec, self.personal = stored.spec, personal
        self.start = LinearStart(stored.spec, stored.start, torch)
        self.networks = nn.ModuleList(Network(stored.spec) for _ in stored.models)
        for network, weights in zip(self.networks, stored.models.values(), strict=True):
            network.load_state_dict(unflatten(network, torch.tensor(weights)))
        names = stored.spec.modalities
        sets = [[name in set_members(model) for name in names] for model in stored.models]
        self.sets = nn.Buffer(torch.tensor(sets, dtype=torch.float32))

    def forward(self, features: list[Tensor], present: Tensor) -> Tensor:
        raw = torch.cat(features, 1)
        scaled = self.start.scale(raw, present)
        logits = self.start.logits(self.start.opinions(raw, present), present)
        # `nearest_model`'s order, as one number per model.
        has = present.float()
        unknown, lacking = has @ (1 - self.sets).T, (1 - has) @ self.sets.T
        nearest = (torch.maximum(unknown, lacking) * (has.shape[1] + 1) + unknown).argmin(1, True)
        for index, network in enumerate(self.networks):
            logits = logits + network(scaled, present)[0] * (nearest == index)
        if self.personal:
            logits = personal_logits(self.personal, self.spec, logits, raw, present, torch)
        return logits.softmax(1)


def export(run_dir: Path | str, out: Path | str | None = None) -> Path:
    """Write `model.onnx`: each modality's features and `present` in, `probabilities` out."""
    loaded = load(source := Path(run_dir).expanduser())
    stored, personal, path = loaded.stored, loaded.personal, _target(source, out)
    with needs_extra("onnx"):
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401 - torch's exporter needs it
    spec = stored.spec
    raw, present = _examples(stored, personal)
    inputs = onnx_inputs(raw, present, spec)
    *features, some_present = (array[:7] for array in inputs.values())
    model = _convert(_Graph(stored, personal).eval(), features, some_present, list(inputs))
    properties = {
        "classes": json.dumps(spec.classes),
        "blueprint": spec.model_dump_json(),
    }
    onnx.helper.set_model_props(model, properties)
    content = model.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    exported = session.run(None, inputs)[0]
    expected = softmax(loaded.logits(raw, present), axis=1)
    if not (gap := np.abs(exported - expected).max()) <= TOLERANCE:
        raise RunError(f"The ONNX model differs from torch by {gap:.2g}, so it was not written.")
    # A personal model holds its owner's class means, as `personal.safetensors` does.
    write_atomically(path, content, mode=0o600 if personal and personal.share else 0o644)
    return path


def _target(source: Path, out: Path | str | None) -> Path:
    path = Path(out).expanduser() if out else source.parent if source.is_file() else source
    if not path.parent.is_dir():
        raise RunError(f"There is no folder {path.parent}. Make it, or give another `--out`.")
    return path / "model.onnx" if path.is_dir() else path


def _examples(stored: StoredModel, personal: Personal | None) -> tuple[np.ndarray, np.ndarray]:
    """Random samples at the features' own scale, with every kind of gap."""
    rng, spec = np.random.default_rng(0), stored.spec
    mean, factor = stored.start.mean, stored.start.factor
    noise = rng.standard_normal((CHECKED_SAMPLES, spec.features), np.float32)
    present = rng.random((CHECKED_SAMPLES, len(spec.sensors))) < 0.6
    raw = mean + noise / np.where(factor > 0, factor, 1)
    if personal and personal.share:  # it changes only what is like the device's own samples
        own = personal.own
        scaled = own.class_means.T[rng.choice(np.flatnonzero(own.counts.any(0)), len(raw[::2]))]
        raw[::2] = own.mean + scaled / np.where(own.factor > 0, own.factor, np.inf)
    return raw, present


def _convert(
    graph: _Graph, features: list[np.ndarray], present: np.ndarray, names: list[str]
) -> Any:
    samples = {0: torch.export.Dim("samples")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about its own internals
        program = torch.onnx.export(
            graph,
            ([torch.from_numpy(part) for part in features], torch.from_numpy(present)),
            input_names=names,
            output_names=["probabilities"],
            dynamic_shapes=([samples] * len(features), samples),
            dynamo=True,
            verbose=False,
        )
    assert program
    return program.model_proto
