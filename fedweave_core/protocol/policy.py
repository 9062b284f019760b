"""What devices disclose, what is limited, and how scores are pooled."""

from fedweave_core.protocol.record import Record
from fedweave_core.settings import Settings


class Policy(Record):
    """The rules of a run. No other code decides them."""

    hides_statistics: bool  # sum them securely, and only where three nodes share them
    shows_class_counts: bool  # so scores pool exactly, and trials can weigh rare classes up
    limits_influence: bool  # cut updates and sample counts to a multiple of the median
    validates_full_rounds: bool  # always, when every device trains anyway


def policy_for(settings: Settings, *, simulated: bool) -> Policy:
    return Policy(
        hides_statistics=settings.secure_sum and not simulated,
        shows_class_counts=simulated,
        limits_influence=not simulated,
        validates_full_rounds=not simulated,
    )
