import numpy as np
import pytest
import safetensors.torch

from completion_service.backend import FITTED_FILE
from completion_service.fitting import fit_generator
from completion_service.loading import load_backend
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.errors import DataError, SettingsError


def draw(fitted, method, texts, seeds):
    backend = load_backend(None, str(fitted))
    return np.array(backend.complete(method, np.float32(texts), seeds, lambda: True))


def test_the_baselines_are_the_mean_and_the_linear_map(fitted):
    np.testing.assert_allclose(draw(fitted, pb.MEAN, [[1, 1]], [0]), [[0, 0, 5]], atol=0.2)
    np.testing.assert_allclose(draw(fitted, pb.LINEAR, [[1, -1]], [0]), [[2, -1, 5]], atol=0.25)


def test_diffusion_finds_two_modes_where_a_gaussian_would_put_most_between(fitted):
    drawn = draw(fitted, pb.DIFFUSION, [[1, -1]] * 400, range(400))
    np.testing.assert_allclose(drawn.mean(0), [2, -1, 5], atol=0.6)
    assert (abs(drawn[:, 1] - 2) < 1).mean() > 0.35
    assert (abs(drawn[:, 1] + 4) < 1).mean() > 0.35
    assert (abs(drawn[:, 1] + 1) < 1).mean() < 0.08  # a Gaussian would have half its draws there


def test_a_draw_depends_on_its_seed_and_not_on_its_batch(fitted):
    batch = draw(fitted, pb.DIFFUSION, [[0, 1], [1, 0], [1, 0]], [7, 2**64 - 1, 9])
    alone = draw(fitted, pb.DIFFUSION, [[1, 0]], [2**64 - 1])
    np.testing.assert_allclose(alone[0], batch[1], atol=1e-3)
    assert not np.allclose(batch[1], batch[2], atol=1e-3)


def test_too_few_pairs_are_refused():
    with pytest.raises(DataError, match="at least 20 pairs"):
        fit_generator(np.ones((5, 2)), np.ones((5, 3)))


@pytest.mark.parametrize("damage", ["absent", "cut short", "newer"])
def test_an_unusable_model_names_the_remedy(fitted, tmp_path, damage):
    content = (fitted / FITTED_FILE).read_bytes()
    if damage == "cut short":
        (tmp_path / FITTED_FILE).write_bytes(content[:-100])
    if damage == "newer":
        weights = safetensors.torch.load(content)
        safetensors.torch.save_file(weights, tmp_path / FITTED_FILE, {"format_version": "99"})
    with pytest.raises(SettingsError, match="fedweave completion fit"):
        load_backend("feature-diffusion", str(tmp_path))
