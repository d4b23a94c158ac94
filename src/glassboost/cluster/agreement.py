"""The check behind `debug_synchronize`: all workers grew the same trees."""

import hashlib
from typing import Any

import numpy as np

from glassboost.foundation.collective import Collective, allgather_bytes
from glassboost.foundation.errors import GlassboostError
from glassboost.model.tree import Tree
from glassboost.model.weights import Weights
from glassboost.training.callbacks import EvalsLog, TrainingCallback


class SameTrees(TrainingCallback):
    def __init__(self, collective: Collective) -> None:
        self._collective, self._n_checked = collective, 0

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        trees = model.model.trees
        own = _digest(trees[self._n_checked :], model.model.linear)
        digests = allgather_bytes(own, self._collective)
        self._n_checked = len(trees)
        if others := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise GlassboostError(
                f"In round {model.num_boosted_rounds() - 1}, worker {others[0]} grew other trees "
                "than worker 0. Does a callback set other parameters on each worker?"
            )
        return False


def _digest(trees: list[Tree], linear: Weights | None) -> bytes:
    digest = hashlib.sha256(linear.values.tobytes() if linear else b"")
    for tree in trees:
        codes = [tree.categories[node] for node in sorted(tree.categories)]
        splits = [tree.left, tree.feature, tree.threshold, tree.default_left, *codes]
        for array in (*splits, tree.value, tree.gain, tree.cover):
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
