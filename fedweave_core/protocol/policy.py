"""What devices disclose and what they clip. A simulation and a real fleet share every rule."""

from dataclasses import dataclass
from typing import Self

from fedweave_core.errors import SettingsError
from fedweave_core.settings import Settings

CLIP_DEVIATIONS = 8.0  # from the fleet's mean, for a feature in the start
MIN_CLASS_SAMPLES = 5  # in the whole fleet
MIN_CLASS_TRAINING = 3  # of those
MIN_SUMMED_SAMPLES = 2  # of a class with some modalities; a sum of one is that sample
UPDATE_LIMIT = 16.0  # the length of a device's update, far above what sound training gives
VEIL_RANGE = 2.0  # a secret weight lies between this and its inverse
ROW_SPREAD = 0.5  # when a fleet is summed again, a row's secret weight is 1, give or take this
VALIDATION_PANEL = 4096  # samples; keeps a round's cost apart from the size of the fleet

_NEED_SINGLE_UPDATES = ("fedcor", "autofed")


@dataclass(frozen=True)
class Policy:
    """The rules that follow from a run's settings."""

    hides_devices: bool  # the server gets totals only, and none that rests on one device
    single_updates: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """A strategy that needs single updates is simulated as a fleet would have to run it."""
        singly = settings.strategy in _NEED_SINGLE_UPDATES
        return cls(hides_devices=settings.secure_sum and not singly, single_updates=singly)

    def admits_class(self, samples: float, training: float) -> bool:
        """Whether a class with so many samples in the whole fleet is in the start."""
        if not self.hides_devices:
            return training > 0
        return samples >= MIN_CLASS_SAMPLES and training >= MIN_CLASS_TRAINING


def check_deployable(settings: Settings) -> None:
    """Real devices give up what the secure sum hides only when the settings say so."""
    if settings.folds:
        raise SettingsError(
            "Real devices do not run `folds`: the totals of overlapping folds could be subtracted, "
            "and would show single groups. Leave `folds` out, or cross-validate in a simulation."
        )
    if settings.secure_sum and not Policy.of(settings).hides_devices:
        raise SettingsError(
            f"The strategy '{settings.strategy}' needs each device's own update, which the secure "
            "sum hides. To show the server those updates, and each device's statistics, set "
            "`secure-sum: false`. Or use fedmac, msa, fedavg, fedopt, fedprox or fedrs."
        )
