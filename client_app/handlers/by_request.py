"""The handler of each request."""

from collections.abc import Callable
from typing import Any

from client_app.handlers.calibrate import calibrate
from client_app.handlers.census import census
from client_app.handlers.changes import count_changes
from client_app.handlers.compare import compare
from client_app.handlers.deliver import deliver
from client_app.handlers.inquire import inquire
from client_app.handlers.noisy import noisy_sum
from client_app.handlers.personalise import personalise
from client_app.handlers.probe import probe
from client_app.handlers.score import score
from client_app.handlers.solve import solve
from client_app.handlers.statistics import statistics
from client_app.handlers.train import train
from client_app.handlers.trial import trial
from client_app.workbench import Workbench
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.messages.calibrate import Calibrate
from fedweave_core.protocol.messages.census import Census
from fedweave_core.protocol.messages.changes import CountChanges
from fedweave_core.protocol.messages.compare import Compare
from fedweave_core.protocol.messages.deliver import Deliver
from fedweave_core.protocol.messages.inquire import Inquire
from fedweave_core.protocol.messages.noisy import SumClasses, SumHits, SumProducts, SumScales
from fedweave_core.protocol.messages.personalise import Personalise
from fedweave_core.protocol.messages.probe import Probe
from fedweave_core.protocol.messages.score import ScoreModel
from fedweave_core.protocol.messages.solve import SolveAlone
from fedweave_core.protocol.messages.statistics import SumStatistics
from fedweave_core.protocol.messages.train import Train
from fedweave_core.protocol.messages.trial import Trial
from fedweave_core.protocol.record import Record

# These need none of the features that a run keeps in memory.
UPKEEP: dict[type, Callable[[Any, NodeConfig], Record]] = {
    Inquire: inquire,
    Deliver: deliver,
    CountChanges: count_changes,
    Compare: compare,
}
HANDLERS: dict[type, Callable[[Any, Workbench], Record]] = {
    Census: census,
    SumStatistics: statistics,
    SolveAlone: solve,
    Trial: trial,
    Calibrate: calibrate,
    Train: train,
    Probe: probe,
    ScoreModel: score,
    Personalise: personalise,
    **dict.fromkeys((SumScales, SumProducts, SumClasses, SumHits), noisy_sum),
}
