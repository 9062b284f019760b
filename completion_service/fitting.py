"""Fit the feature-diffusion generator on pairs of text and image features."""

import copy

import numpy as np
import torch
from diffusers import DDPMScheduler
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.extmath import randomized_svd
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from completion_service.feature_diffusion import MAX_COMPONENTS, MAX_HIDDEN, SCHEDULE, Generator
from fedweave_core.errors import DataError
from fedweave_core.progress import log, progress
from models.threads import one_thread

MIN_PAIRS = 20

_FEW_PAIRS = 2000
_PENALTIES = np.logspace(-4, 3, 8)  # times the text's width
_FAINT = 0.01  # whitening a component this much weaker than the first only magnifies rounding
_BATCH = 128
_CHECKED = 2048  # noisy copies of the held-out pairs
_STEPS_PER_AVERAGE = 10
_STEPS_PER_CHECK = 100
_PROGRESS = 0.005  # a smaller share of the loss is within the noise of the check
_PATIENCE = 5  # checks without progress
_MAX_STEPS = 20_000


def fit_generator(text: np.ndarray, image: np.ndarray, *, seed: int = 0) -> Generator:
    """The generator for these feature rows. The same rows and seed give the same one."""
    if len(text) < MIN_PAIRS:
        raise DataError(
            f"Fitting needs at least {MIN_PAIRS} pairs with both a text and an image, "
            f"but there are {len(text)}. Several hundred work better."
        )
    text, image = text.astype(np.float64), image.astype(np.float64)
    text_mean, image_mean = text.mean(0), image.mean(0)
    text_scale = np.sqrt(text.var(0).mean()) or 1.0
    image_scale = image.std(0)
    text = (text - text_mean) / text_scale
    image = (image - image_mean) / np.where(image_scale > 0, image_scale, 1)

    ridge = RidgeCV(_PENALTIES * text.shape[1]).fit(text, image)
    # Errors on pairs that the map has not seen: those on its own pairs are too small.
    folds = KFold(10, shuffle=True, random_state=0)
    unseen = cross_val_predict(Ridge(ridge.alpha_), text, image, cv=folds)
    remainder = image - unseen.reshape(image.shape)
    count = min(MAX_COMPONENTS, len(text) // 4, image.shape[1])
    scores, strengths, directions = randomized_svd(remainder, count, random_state=0)
    count = max(1, int((strengths > _FAINT * strengths[0]).sum()))
    components = scores[:, :count] * np.sqrt(len(text))
    basis = (strengths[:, None] * directions)[:count] / np.sqrt(len(text))

    hidden = MAX_HIDDEN if len(text) > _FEW_PAIRS else MAX_HIDDEN // 2
    with torch.random.fork_rng(devices=[]), one_thread():
        torch.manual_seed(seed)
        generator = Generator(text.shape[1], image.shape[1], count, hidden)
        for name, values in {
            "text_mean": text_mean,
            "text_scale": text_scale,
            "image_mean": image_mean,
            "linear": np.atleast_2d(ridge.coef_).T * image_scale,
            "basis": basis * image_scale,
            "spread": (remainder - components @ basis).std(0) * image_scale,
        }.items():
            generator.get_buffer(name).copy_(torch.as_tensor(values))
        return _trained(generator, torch.tensor(text).float(), torch.tensor(components).float())


def _trained(generator: Generator, text: torch.Tensor, components: torch.Tensor) -> Generator:
    """The running average of the weights, at its lowest loss on a held-out tenth of the pairs."""
    scheduler = DDPMScheduler(**SCHEDULE)

    def noisy_batch(rows: torch.Tensor, size: int) -> tuple[torch.Tensor, ...]:
        rows = rows[torch.randint(len(rows), (size,))]
        clean = components[rows]
        noise = torch.randn_like(clean)
        timesteps = torch.randint(len(scheduler), (size,))
        state = scheduler.add_noise(clean, noise, timesteps)
        return state, timesteps, text[rows], scheduler.get_velocity(clean, noise, timesteps)

    def loss(model: Generator, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        state, timesteps, texts, velocity = batch
        return (model(state, timesteps, model.from_text(texts)) - velocity).square().mean()

    held_out, training = torch.randperm(len(text)).tensor_split([len(text) // 10])
    check = noisy_batch(held_out, _CHECKED)
    optimiser = torch.optim.AdamW(generator.parameters(), lr=1e-3, fused=True)
    average = AveragedModel(generator, multi_avg_fn=get_ema_multi_avg_fn(0.8))
    best, best_step = copy.deepcopy(generator), 0
    gaussian_loss = best_loss = loss(best, check).item()
    with progress("Fitting, until held-out pairs stop gaining", _MAX_STEPS) as advance:
        for step in range(1, _MAX_STEPS + 1):
            optimiser.zero_grad()
            loss(generator, noisy_batch(training, _BATCH)).backward()
            optimiser.step()
            advance(1)
            if step % _STEPS_PER_AVERAGE == 0:
                average.update_parameters(generator)
            if step % _STEPS_PER_CHECK:
                continue
            assert isinstance(average.module, Generator)
            if (current := loss(average.module, check).item()) < best_loss * (1 - _PROGRESS):
                best, best_step, best_loss = copy.deepcopy(average.module), step, current
            elif step - best_step >= _PATIENCE * _STEPS_PER_CHECK:
                break
    log.info(
        "Fitted on %d pairs. Held-out denoising loss: %.3f after %d steps; a Gaussian has %.3f.",
        *(len(text), best_loss, best_step, gaussian_loss),
    )
    return best
