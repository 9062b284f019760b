"""Local training. The sampled devices of a node train as one stack of models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from client_app.learning.batches import HIDDEN_ONE_IN, Batches, line_up
from client_app.learning.losses import cross_entropy, restriction, skew_offsets
from fedweave_core.settings import Settings
from models.classifier import Encoded
from models.network import TorchClassifier, unflatten

MAX_GRADIENT_NORM = 1.0
LABEL_SMOOTHING = 0.1  # for a network on its own, whose confidence then suits a blend
MANY_FEATURES = 64  # a modality with fewer may need every one, so none is hidden
STACK_SIZE = 32  # larger stacks fall out of the CPU's cache


@dataclass(frozen=True)
class Job:
    """One device's work in a round."""

    device: str
    rows: np.ndarray
    model: str


@dataclass(frozen=True)
class Trainer:
    """Runs SGD on a node's training samples."""

    classifier: TorchClassifier
    samples: Encoded
    labels: np.ndarray
    trust: np.ndarray
    settings: Settings
    frozen: Collection[str] = ()  # modalities whose projections are not trained
    alone: bool = False  # whether the start's logits stay out of the loss

    def train(
        self,
        jobs: Sequence[Job],
        models: Mapping[str, np.ndarray],
        number: int,
        config: Mapping[str, float],
    ) -> tuple[list[Job], np.ndarray, np.ndarray]:
        """The jobs in the order trained, with a row of new weights and a mean loss for each."""
        ordered = sorted(jobs, key=lambda job: -len(job.rows))
        weights = self.classifier.tensor(np.stack([models[job.model] for job in ordered]))
        losses, features = [], self.classifier.spec.features if self.alone else 0
        for first in range(0, len(ordered), STACK_SIZE):
            stack = slice(first, first + STACK_SIZE)
            devices = [(job.device, job.rows) for job in ordered[stack]]
            batches = line_up(devices, self.trust, number, self.settings, features)
            losses.append(self._descend(weights[stack], ordered[stack], batches, models, config))
        return ordered, weights.cpu().numpy(), np.concatenate(losses)

    def _descend(
        self,
        weights: Tensor,
        jobs: Sequence[Job],
        batches: Batches,
        models: Mapping[str, np.ndarray],
        config: Mapping[str, float],
    ) -> np.ndarray:
        """Take every step of a stack, changing `weights` in place."""
        network, tensor = self.classifier.network, self.classifier.tensor
        rate, pull = self.settings.learning_rate, config.get("proximal-mu", 0.0)
        anchor = weights.clone() if pull else weights
        projections = []
        for name, projection in zip(network.layout, network.projections, strict=True):
            matrix, bias = unflatten(projection, weights[:, network.layout[name]]).values()
            projections.append((matrix, bias, network.columns[name]))
        fusion = weights[:, max(own.stop for own in network.layout.values()) :]

        widths = [sensor.features for sensor in self.classifier.spec.sensors.values()]
        redundant = tensor(np.repeat(widths, widths) >= MANY_FEATURES)

        inputs = map(tensor, (batches.rows, batches.present, batches.shown, batches.shares))
        objective = self._objective(jobs, batches, models, config.get("fedrs-factor", 1.0))
        losses = []
        for rows, present, shown, shares, factors, offsets, targets in zip(
            *(part.split(batches.active) for part in (*inputs, *objective)), strict=True
        ):
            active = len(rows)
            features = self.samples.features.index_select(0, rows.flatten())
            features = network.fusion.formula.hide_absent(features, present.flatten(0, 1))
            features = features.unflatten(0, rows.shape)
            if self.alone:
                features *= (shown / (1 - 1 / HIDDEN_ONE_IN)).where(redundant, 1)[:, None]
            projected = torch.stack(
                [
                    torch.baddbmm(bias[:active, None], features[..., columns], matrix[:active].mT)
                    for matrix, bias, columns in projections
                ],
                2,
            ).requires_grad_()
            trained = fusion[:active].detach().requires_grad_()
            logits, head_loss = network.fusion.stacked(trained, projected, present)
            loss = (cross_entropy(offsets.addcmul(logits, factors), targets) + head_loss) * shares
            by_fusion, by_projected = torch.autograd.grad(loss.sum(), (trained, projected))
            losses.append(loss.detach().sum(1))

            norms = torch.hypot(by_fusion.norm(dim=1), by_projected.flatten(1).norm(dim=1))
            step = -rate * (MAX_GRADIENT_NORM / norms).clamp(max=1)
            if pull:
                weights[:active].lerp_(anchor[:active], min(rate * pull, 1.0))
            fusion[:active].addcmul_(by_fusion, step[:, None])
            # The projections hold most weights. Stepping them in place never stores a gradient.
            changes = (by_projected * step[:, None, None, None]).unbind(2)
            for name, (matrix, bias, columns), change in zip(
                network.layout, projections, changes, strict=True
            ):
                if name not in self.frozen:
                    matrix[:active].baddbmm_(change.mT, features[..., columns])
                    bias[:active] += change.sum(1)
        totals = np.bincount(batches.devices, torch.cat(losses).cpu().numpy())
        return totals / np.bincount(batches.devices)

    def _objective(
        self, jobs: Sequence[Job], batches: Batches, models: Mapping[str, np.ndarray], fedrs: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Per batch: factors and offsets for the network's logits, and the targets."""
        linear, tensor = self.classifier.start, self.classifier.tensor
        prior = linear.start.prior
        counts = np.stack([np.bincount(self.labels[j.rows], minlength=len(prior)) for j in jobs])
        factors, skew = (
            tensor(values[batches.devices, None].astype(np.float32))
            for values in (
                restriction(counts, fedrs),
                skew_offsets(counts, prior, self.settings.logit_adjustment),
            )
        )
        rows = batches.rows.ravel()
        labels = tensor(self.labels[batches.rows])
        targets = torch.nn.functional.one_hot(labels, len(prior)).float()
        if self.alone:
            start = torch.zeros_like(targets)
            targets = targets * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / len(prior)
        else:
            present = batches.present.reshape(len(rows), -1)
            start = tensor(linear.logits(self.samples.opinions[rows], present)).view_as(targets)
        if self.settings.distillation:
            # The round's model, given all of a sample's modalities, teaches its poorer views.
            features, opinions = self.samples.features[tensor(rows)], self.samples.opinions[rows]
            whole = Encoded(features, opinions, self.trust[rows] > 0)
            taught = (tensor(self.classifier.logits(models, whole)).view_as(start) + skew).softmax(
                -1
            )
            poorer = (batches.present != whole.present.reshape(batches.present.shape)).any(-1)
            targets = targets.lerp(taught, self.settings.distillation * tensor(poorer)[..., None])
        return factors, start * factors + skew, targets
