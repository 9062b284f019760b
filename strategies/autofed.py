"""The aggregation of AutoFed, adapted from vehicle detection to classification."""

import math
from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from strategies.baselines import ResumableFedAvgM
from strategies.records import Template

KEPT_SHARE = 0.7


def most_alike(changes: np.ndarray, count: int) -> np.ndarray:
    """The `count` rows with the highest mean cosine similarity to the rest, in their order."""
    directions = changes / np.maximum(np.linalg.norm(changes, axis=1, keepdims=True), 1e-12)
    return np.sort(np.argsort(-(directions @ directions.sum(0)), kind="stable")[:count])


class AutoFedStyle(ResumableFedAvgM):
    """Averages only the updates that are most like each other."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        assert self.current_arrays is not None, "configure_train comes first"
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        template = Template(self.current_arrays)
        updates = template.read_all(by_node.values(), self.weighted_by_key)
        if not updates:
            return None, None
        changes = np.stack([u.weights for u in updates]) - template.flatten(self.current_arrays)
        kept = most_alike(changes, math.ceil(KEPT_SHARE * len(updates)))
        return super().aggregate_train(server_round, [by_node[updates[i].node] for i in kept])
