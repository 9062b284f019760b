"""The one settings model behind the YAML file, `--set` and Flower's run config."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedweave_core.completion.settings import CompletionSettings
from fedweave_core.modality import Modality
from fedweave_core.plugins import anchor_plugin
from fedweave_core.schema import Float, Int, Schema

MAX_MODALITIES = 32
MOST_ROUNDS = 200  # when `rounds` is unset

StrategyName = Literal["fedmac", "msa", "fedavg", "fedprox", "fedrs", "fedopt", "fedcor", "autofed"]
PrivacyUnit = Literal["device", "recording", "sample"]


class Settings(Schema):
    """Everything that decides a run. `docs/settings.md` explains each entry."""

    # Data
    data: Path | None = None
    label: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    sheet: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    dataset: str | None = None
    dataset_options: dict[str, Any] = Field(default_factory=dict)
    modalities: dict[str, Modality] = Field(default_factory=dict, max_length=MAX_MODALITIES)
    classes: list[str] | None = Field(None, min_length=2)
    split_version: Int = Field(2, ge=1, le=2)  # a run resumes with the one that it began with

    # The simulated fleet
    devices: Int | None = Field(None, ge=1, le=1_000_000)
    partition: Literal["natural", "dirichlet", "iid"] | None = None
    dirichlet_alpha: Float | None = Field(None, gt=0)
    missing_rate: Float = Field(0.0, ge=0, le=1)
    missing_modalities: list[str] | None = None
    existence_rate: Float = Field(1.0, gt=0, le=1)

    # The run
    head: str = "fsm"
    strategy: StrategyName = "fedmac"
    start: Literal["closed-form", "random"] = "closed-form"
    rounds: Int | None = Field(None, ge=0, le=1_000_000)
    participation: Float | None = Field(None, gt=0, le=1)
    validate_every: Int | None = Field(None, ge=1)
    folds: Int | None = Field(None, ge=2, le=100)
    fold: Int | None = Field(None, ge=0)
    personal: bool = True
    seed: Int = Field(0, ge=0, lt=2**63)
    completion: CompletionSettings = Field(default_factory=CompletionSettings)

    # The head and local training
    width: Int = Field(32, ge=4, le=1024, multiple_of=4)
    tokens: Int = Field(2, ge=1, le=16)
    learning_rate: Float = Field(0.2, gt=0)
    batch_size: Int = Field(16, ge=1, le=65_536)
    local_epochs: Int = Field(1, ge=1, le=1000)
    logit_adjustment: Float = Field(0.5, ge=0)
    modality_dropout: Float = Field(0.3, ge=0, lt=1)
    distillation: Float = Field(0.0, ge=0, le=1)
    masking: bool = True

    # Strategies
    server_learning_rate: Float = Field(1.0, gt=0)
    history_rounds: Int = Field(3, ge=0, le=100)
    history_weight: Float = Field(0.5, ge=0)
    agreement_floor: Float = Field(0.5, ge=0, le=1)
    msa_temperature: Float = Field(2.0, gt=0)
    msa_models: Literal["per-set", "global"] = "per-set"
    proximal_mu: Float = Field(0.01, gt=0)
    fedrs_factor: Float = Field(0.5, ge=0, le=1)
    server_momentum: Float = Field(0.9, ge=0, lt=1)

    # A real fleet
    min_nodes: Int = Field(1, ge=1)
    join_timeout: Float = Field(300.0, gt=0)
    round_timeout: Float = Field(600.0, gt=0)
    quorum: Float = Field(0.5, gt=0, le=1)
    refresh_hours: Float = Field(24.0, ge=0, le=100_000)

    # Privacy
    secure_sum: bool = True
    privacy_epsilon: Float | None = Field(None, ge=0.05, le=1000)
    privacy_delta: Float = Field(1e-5, gt=0, lt=1)
    privacy_unit: PrivacyUnit = "device"
    privacy_scores: Literal["noisy", "exact"] = "noisy"
    privacy_version: Int = Field(2, ge=1, le=2)  # a run resumes with the one that it began with
    privacy_clip: Float | None = Field(None, gt=0)

    @field_validator("modalities")
    @classmethod
    def _check_names(cls, modalities: dict[str, Modality]) -> dict[str, Modality]:
        for name in modalities:
            if re.search(r"[+/]", name) or not name.strip():
                raise ValueError(
                    f"'{name}' cannot name a modality. Use a name without + or /, "
                    "and give the manifest's heading as `column`."
                )
        return modalities

    @field_validator("head", "dataset")
    @classmethod
    def _ignore_case(cls, name: str | None) -> str | None:
        return name.lower() if name and ":" not in name else name

    @field_validator("classes", mode="before")
    @classmethod
    def _classes_are_text(cls, classes: Any) -> Any:
        if not isinstance(classes, list):
            return classes
        if any(isinstance(name, bool | float) for name in classes):
            raise ValueError("YAML reads names such as yes, no or 1.10 as values. Quote them.")
        if len({str(name).casefold() for name in classes}) < len(classes):
            raise ValueError("a class is listed twice. Letter case does not count.")
        return [str(name) for name in classes]

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        if self.privacy_epsilon and self.strategy in ("msa", "fedcor", "autofed"):
            raise ValueError(
                f"The strategy '{self.strategy}' looks at single devices, which `privacy-epsilon` "
                "rules out. Use fedmac, fedavg, fedopt, fedprox or fedrs."
            )
        return self

    @model_validator(mode="after")
    def _check_fold(self) -> Self:
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise ValueError(
                f"`fold` counts from 0, so fold {self.fold} needs `folds` above {self.fold}."
            )
        if self.folds and self.split_version == 1:
            raise ValueError("`folds` needs today's split. Leave `split-version` out.")
        return self

    @property
    def is_private(self) -> bool:
        """Whether devices add noise to every sum. In a stored run of version 1, the server does."""
        return bool(self.privacy_epsilon) and self.privacy_version > 1

    @property
    def hides_counts(self) -> bool:
        """Whether those sums are all that is told of the samples."""
        return self.is_private and self.privacy_scores == "noisy"

    @property
    def most_rounds(self) -> int:
        return MOST_ROUNDS if self.rounds is None else self.rounds

    @property
    def stops_early(self) -> bool:
        """Whether validation ends the run. That would spend a privacy budget."""
        return self.rounds is None and not self.privacy_epsilon

    def anchored(self, base: Path) -> Self:
        """These settings with every relative path read from `base`."""
        files = {
            key: str((base / Path(value).expanduser()).resolve())
            for key, value in self.dataset_options.items()
            if str(value).lower().endswith(".csv")
        }
        return self.model_copy(
            update={
                "dataset_options": self.dataset_options | files,
                "data": self.data and (base / self.data.expanduser()).resolve(),
                "dataset": self.dataset and anchor_plugin(self.dataset, base),
                "head": anchor_plugin(self.head, base),
                "modalities": {name: m.anchored(base) for name, m in self.modalities.items()},
                "completion": self.completion.anchored(base),
            }
        )
