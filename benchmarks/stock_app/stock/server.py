"""Flower's own FedAvg and round loop."""

import json
import time
from pathlib import Path

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from .task import accuracy, make_network

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    folder, cohort, federated = config["folder"], config["cohort"], config["federated-evaluation"]
    round_ends = []

    def after_round(number: int, weights: ArrayRecord) -> MetricRecord | None:
        round_ends.append(time.monotonic())
        if federated or number % config["validate-every"]:
            return None
        return MetricRecord(accuracy(make_network(folder, weights), folder, "val"))

    result = FedAvg(
        fraction_train=1e-9,  # so that `min_train_nodes` sets the cohort
        fraction_evaluate=float(federated),
        min_train_nodes=cohort,
        min_evaluate_nodes=cohort,
        min_available_nodes=cohort,
    ).start(
        grid,
        ArrayRecord(make_network(folder).state_dict()),
        num_rounds=config["rounds"],
        evaluate_fn=after_round,
    )
    scores = accuracy(make_network(folder, result.arrays), folder, "test")
    Path(folder, "result.json").write_text(json.dumps({**scores, "round_ends": round_ends}))
