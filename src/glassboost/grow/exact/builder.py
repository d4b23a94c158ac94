"""The `exact` tree builder: the grow loop on sorted columns, and pruning."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.blocks import Block
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import Params
from glassboost.grow.backend import Gradients, Processor
from glassboost.grow.exact.backend import ExactBackend
from glassboost.grow.exact.pruning import prune, refuse_for_gamma
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.hist import HistBuilder, Plan
from glassboost.grow.rules import GAMMA


class ExactBuilder(HistBuilder):
    """The last arguments are those of `HistBuilder`. Its bins serve only observers."""

    _shares_cuts = False

    def __init__(self, block: Block, n_threads: int, *arguments: Any) -> None:
        self._block, self._n_threads = block, n_threads
        super().__init__(*arguments)

    def _make_backend(self, processor: Processor, n_outputs: int) -> ExactBackend:
        return ExactBackend(self._block, self.binned, self._n_threads)

    def _plan(self, plan: Plan) -> None:
        params = plan.params
        _check(params)
        is_pruned = "prune" in params.updater or not params.updater
        self._gamma = params.gamma if is_pruned else 0.0
        unpruned = replace(
            params, gamma=0.0, max_leaves=0, grow_policy="depthwise", negative_hessian="drop"
        )
        super()._plan(plan._replace(params=unpruned))

    def _grow(self, gradients: Gradients, inspect: Callable[[], None]) -> GrownTrees:
        growth, nodes = self._growth, self._growth.nodes
        if not self._gamma:
            return growth.run(gradients, inspect)
        growth.run(gradients)
        prune(growth, self._gamma)
        if not growth.batch.is_inspected:
            return growth.grown
        # Pruning changes the ids. So for an observer of nodes, the pruned tree grows again.
        leaves = nodes.table["path"][: nodes.size][nodes.splits["verdict"][: nodes.size] == GAMMA]

        def stop_and_inspect() -> None:
            slots = growth.batch.evaluated
            places = np.flatnonzero(np.isin(nodes.table["path"][slots], leaves))
            nodes.splits["verdict"][slots[places]] = GAMMA
            refuse_for_gamma(growth.batch.candidates.splits, places)
            inspect()

        return growth.run(gradients, stop_and_inspect)


def _check(params: Params) -> None:
    if not params.max_depth:
        raise GlassboostError(
            "tree_method='exact' does not support unlimited depth. Set `max_depth` above 0, or "
            "use tree_method='hist' with `max_leaves`."
        )
    if params.colsample_bynode < 1:
        raise GlassboostError(
            "tree_method='exact' has no column sample by node. Set colsample_bynode=1, and use "
            "`colsample_bylevel` in its place."
        )
    if params.max_leaves or params.grow_policy != Params.grow_policy:
        warn(
            "unused-parameter",
            "tree_method='exact' grows level by level to `max_depth`, as in XGBoost. It does not "
            "use `max_leaves` or `grow_policy`.",
        )
