"""FedCor (Tang et al., CVPR 2022): choose clients by how their losses move together."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedweave_core.seeds import generator
from strategies.baselines import ResumableFedAvgM
from strategies.records import State

WARM_UP_ROUNDS = 15
REFIT_EVERY = 10
EMBEDDING_WIDTH = 15
REMEMBERED_CHANGES = 30
ANNEALING = 0.95
NOISE = 1e-3


def fit_embeddings(changes: np.ndarray) -> np.ndarray:
    """A row per client, whose products are the likeliest low-rank covariance of `changes`."""
    _, strengths, directions = np.linalg.svd(changes, full_matrices=False)
    return (directions.T * strengths / max(strengths[0], 1e-12))[:, :EMBEDDING_WIDTH]


def choose_clients(
    embeddings: np.ndarray, shares: np.ndarray, gains: np.ndarray, count: int
) -> list[int]:
    """Greedily pick who lowers the expected loss most, and condition the others on that pick."""
    chosen: list[int] = []
    for _ in range(count):
        variances = np.square(embeddings).sum(1) + NOISE**2
        benefit = gains * (embeddings @ (shares @ embeddings)) / np.sqrt(variances)
        benefit[chosen] = -np.inf
        chosen.append(int(benefit.argmax()))
        pick, variance = embeddings[chosen[-1]], variances[chosen[-1]]
        # The square-root form of S - S[:, k] S[k, :] / S[k, k], which never builds S.
        embeddings = embeddings - np.outer(embeddings @ pick, pick) / (
            variance + NOISE * np.sqrt(variance)
        )
    return chosen


class FedCor(ResumableFedAvgM):
    """Picks `cohort` nodes a round. Nodes answer an evaluate message with their `loss`."""

    def __init__(self, *, cohort: int, seed: int = 0, timeout: float = 600, **options: Any) -> None:
        super().__init__(**options)
        self.cohort, self.seed, self.timeout = cohort, seed, timeout
        self.memory: State = {}

    @property
    def state(self) -> State:
        return self.memory

    @state.setter
    def state(self, state: State) -> None:
        self.memory = state

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.current_arrays = arrays
        config["server-round"] = server_round
        content = RecordDict({self.arrayrecord_key: arrays, self.configrecord_key: config})
        nodes = sorted(grid.get_node_ids())
        self._follow(nodes)
        # A change of loss is measured across a round whose cohort was drawn at random.
        if _is_random(server_round) or _is_random(server_round - 1):
            probes = [Message(content, node, MessageType.EVALUATE) for node in nodes]
            replies = grid.send_and_receive(probes, timeout=self.timeout)
            self._observe(nodes, replies, learn=_is_random(server_round - 1))

        count, changes = min(self.cohort, len(nodes)), self.memory["changes"]
        if _is_random(server_round) or not changes.any():
            chosen = generator(self.seed, "fedcor", server_round).permutation(len(nodes))[:count]
            self.memory["gains"] = np.ones(len(nodes))
        else:
            samples, gains = self.memory["samples"], self.memory["gains"].copy()
            shares = samples / samples.sum()
            chosen = np.array(choose_clients(fit_embeddings(changes), shares, gains, count))
            gains[chosen] *= ANNEALING
            self.memory["gains"] = gains
        return [Message(content, nodes[index], MessageType.TRAIN) for index in chosen]

    def _follow(self, nodes: list[int]) -> None:
        """Keep one column per current node. A newcomer starts with no history."""
        known = {node: i for i, node in enumerate(self.memory.get("nodes", np.zeros(0)).tolist())}
        places = [known.get(node, -1) for node in nodes]
        for key, blank in (("losses", np.nan), ("samples", 1.0), ("gains", 1.0)):
            self.memory[key] = np.append(self.memory.get(key, []), blank)[places]
        changes = self.memory.get("changes", np.zeros((0, 0)))
        self.memory["changes"] = np.pad(changes, ((0, 0), (0, 1)))[:, places]
        self.memory["nodes"] = np.array(nodes, np.uint64)

    def _observe(self, nodes: list[int], replies: Iterable[Message], *, learn: bool) -> None:
        places = {node: index for index, node in enumerate(nodes)}
        losses = np.full(len(nodes), np.nan)
        for reply in replies:
            if not reply.has_error():
                metrics = next(iter(reply.content.metric_records.values()))
                losses[places[reply.metadata.src_node_id]] = metrics["loss"]
                self.memory["samples"][places[reply.metadata.src_node_id]] = metrics[
                    self.weighted_by_key
                ]
        if learn:
            change = np.nan_to_num(losses - self.memory["losses"], posinf=0, neginf=0)
            change /= max(float(np.linalg.norm(change)), 1e-12)
            self.memory["changes"] = np.vstack([change, self.memory["changes"]])[
                :REMEMBERED_CHANGES
            ]
        self.memory["losses"] = losses


def _is_random(number: int) -> bool:
    return 0 < number <= WARM_UP_ROUNDS or (number > 0 and number % REFIT_EVERY == 0)
