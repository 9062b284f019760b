import numpy as np
import pytest

from fedweave_core.stored.model_file import StoredModel
from models.blending import blended, running_average
from models.classifier import Classifier


def test_a_blend_is_kept_in_the_weights(train):
    model = StoredModel.read(train(rounds=0).folder)
    rng = np.random.default_rng(0)
    models = {"*": rng.normal(0, 0.2, len(model.models["*"])).astype(np.float32)}
    raw = model.start.mean + rng.normal(size=(40, model.spec.features)).astype(np.float32)
    present = rng.random((40, 3)) < 0.7
    before = Classifier(model.spec, model.start)
    samples = before.encode(raw, present)
    expected = 0.75 * before.start_logits(samples) + 0.5 * before.network_logits(models, samples)

    stored = blended(StoredModel(model.spec, model.start, models), (0.75, 0.5))
    after = Classifier(stored.spec, stored.start)
    found = after.logits(stored.models, after.encode(raw, present))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_running_average_follows_early_rounds_closely_and_takes_new_models_whole():
    old, new = {"a": np.array([0.0])}, {"a": np.array([1.0]), "b": np.array([3.0])}
    assert running_average(old, new, 3) == {"a": 0.5, "b": 3}
    assert running_average(old, new, 99)["a"] == pytest.approx(0.15)
