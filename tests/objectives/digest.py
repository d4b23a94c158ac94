"""Prints a digest of every objective's and metric's results, to compare between processes."""

import hashlib

import numpy as np

from glassboost.metrics import make_metric
from glassboost.objectives import Task
from tests.objectives.cases import (
    NEWER,
    REVISED,
    SAMPLED_PAIRS,
    SETTINGS,
    name_of,
    pairs_at,
    problem,
)


def digests():
    for setting in [*SETTINGS, NEWER, SAMPLED_PAIRS, *REVISED]:
        objective, meta, margin = problem(setting, weighted=True, n_rows=2000)
        task, digest = Task(meta), hashlib.sha256()
        for result in (
            objective.link(objective.estimate_base_score(task)),
            pairs_at(objective, margin, task),
            objective.loss(margin, task),
            objective.transform(margin),
            make_metric(objective.default_metric, objective.params)(
                objective.metric_input(margin), task
            ),
        ):
            digest.update(np.asarray(result).tobytes())
        yield f"{name_of(setting)} {digest.hexdigest()}"


if __name__ == "__main__":
    print(*digests(), sep="\n")
