"""The part of the model that statistics fix and training leaves alone."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fedweave_core.protocol.model_spec import ModelSpec

MAX_DEVIATIONS = 6.0


def unit_rows(features: Tensor) -> Tensor:
    """A normalisation that needs no data: damp large values, then shorten rows to length 1."""
    damped = features.sign() * features.abs().log1p()
    return damped / damped.square().sum(-1, keepdim=True).sqrt().clamp(min=1)


class Foundation(nn.Module):
    """Feature scaling and the closed-form start. `docs/runs.md` lists the arrays.

    The start holds a linear classifier for each of some modality sets, and one per modality
    whose logits are added up for any other set.
    """

    def __init__(self, spec: ModelSpec, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.columns = list(spec.columns.values())
        self.scaled = arrays["scaled"].tolist()
        self.bounded = bool(arrays["bounded"])
        for name in arrays.keys() - {"scaled", "bounded"}:
            self.register_buffer(name, torch.tensor(arrays[name]))

    def hide_absent(self, features: Tensor, present: Tensor) -> Tensor:
        """Zero the columns of absent modalities, whatever they held."""
        parts = zip(self.columns, present.split(1, dim=1), strict=True)
        return torch.cat([torch.where(own, features[:, columns], 0) for columns, own in parts], 1)

    def scale(self, raw: Tensor, present: Tensor) -> Tensor:
        """The network's input."""
        parts = [
            raw[:, columns] if scaled else unit_rows(raw[:, columns])
            for columns, scaled in zip(self.columns, self.scaled, strict=True)
        ]
        standard = (torch.cat(parts, 1) - self.get_buffer("mean")) * self.get_buffer("factor")
        return self.hide_absent(standard.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS), present)

    def opinions(self, raw: Tensor, present: Tensor) -> Tensor:
        """The logits of each of the start's classifiers: samples by classifiers by classes."""
        if self.bounded:
            raw = torch.cat([unit_rows(raw[:, columns]) for columns in self.columns], 1)
        centred = self.hide_absent(raw - self.get_buffer("centre"), present)
        single_weights, set_weights = map(self.get_buffer, ("single_weights", "set_weights"))
        singles = [centred[:, columns] @ single_weights[columns] for columns in self.columns]
        sets = [centred @ weights for weights in set_weights.unbind()]
        return torch.stack(singles + sets, 1) + self.get_buffer("biases")

    def start_logits(self, opinions: Tensor, present: Tensor) -> Tensor:
        """Pick the classifier for exactly these modalities, or else add up the single ones."""
        known = present & self.get_buffer("covered")
        matches = (known.unsqueeze(1) == self.get_buffer("sets")).all(-1)
        unmatched = ~matches.any(-1, keepdim=True)
        chosen = torch.cat([known & unmatched, matches], 1)
        return (opinions * chosen.unsqueeze(-1)).sum(1) + self.get_buffer("prior") * unmatched
