"""`process_type="update"`, whose rounds revise a model's trees, and `refresh` after a builder."""

from dataclasses import replace

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.events import Dispatcher
from glassboost.foundation.arrays import Ints
from glassboost.foundation.errors import GlassboostError, counted, warn
from glassboost.foundation.params import ONLY_FOR_GROWING, Params
from glassboost.grow.backend import Held, Processor
from glassboost.grow.builder import BuiltRound, RoundInputs, TreeBuilder
from glassboost.model.ensemble import Model
from glassboost.training.boosting import MakeBuilder
from glassboost.training.state import ModelState
from glassboost.training.updaters import TREE_UPDATERS, Updaters, model_of

_MOST_TREES, _MOST_LEAVES = 16, 2**24


def check_updaters(params: Params) -> None:
    """Refuse a sequence that does not suit `process_type`, as XGBoost does."""
    given = f"`updater`={','.join(params.updater)!r}"
    if params.process_type == "update":
        if not params.updater or {*params.updater} - {*TREE_UPDATERS}:
            raise GlassboostError(
                "process_type='update' needs `updater` to be 'refresh', 'prune' or "
                f"'refresh,prune'. {given} cannot modify existing trees."
            )
    elif params.updater and params.updater[0] in TREE_UPDATERS:
        raise GlassboostError(
            f"{given} cannot grow new trees. To modify a model's trees, set "
            "process_type='update' and pass the model as `xgb_model`."
        )
    elif {*params.updater[1:]} - {*TREE_UPDATERS}:
        raise GlassboostError(f"In {given}, only 'refresh' and 'prune' may follow the first name.")
    if "refresh" in params.updater and params.multi_strategy == "multi_output_tree":
        raise GlassboostError("The updater 'refresh' does not work with vector leaves.")


def check_can_update(model: Model, params: Params) -> None:
    check_updaters(params)
    if not model.trees:
        raise GlassboostError("process_type='update' needs trees to update. Pass `xgb_model`.")
    if any(tree.n_outputs > 1 for tree in model.trees):
        raise GlassboostError("process_type='update' does not work with vector leaves.")
    if params.updater[0] == "prune" and model.lacks & {"gain", "base_weight"}:
        raise GlassboostError(
            "Pruning needs each split's gain and weight, which this model's file lacks. "
            "Use updater='refresh,prune' with refresh_leaf=False, which computes them."
        )
    if unused := [n for n in ONLY_FOR_GROWING if getattr(params, n) != getattr(Params, n)]:
        names = ", ".join(unused)
        warn("unused-parameter", f"Parameters not used by process_type='update': {names}.")


def warn_if_rounds_are_left(n_left: int, n_rounds: int) -> None:
    if n_rounds < n_left:
        warn(
            "rounds-left-out",
            f"The result leaves out the model's last {counted(n_left - n_rounds, 'round')}: as in "
            "XGBoost, it has only the rounds that `updater` goes through. To keep all of them, "
            f"train for {n_left:,} rounds, not {n_rounds:,}.",
        )


class UpdateBoosting:
    """Each round takes the next trees of `source`, and adds them to the model once updated."""

    def __init__(
        self, state: ModelState, source: Model, updaters: Updaters, make_builder: MakeBuilder
    ) -> None:
        self._state, self._source = state, source.copy()
        self._updaters, self._make_builder = updaters, make_builder
        self._walked, self._leaves = range(0), np.empty((0, 0), np.int32)

    @property
    def binned(self) -> BinnedMatrix:
        """Only listeners need bins."""
        return self._make_builder(self._state.processor(), 1).binned

    def prepare(self) -> None:
        """The updaters read the parameters of each round."""

    def margin_to_fit(self, margin: Held) -> Held:
        return margin

    def add_round(self, inputs: RoundInputs) -> BuiltRound:
        model, source = self._state.model, self._source
        if model.n_rounds >= source.n_rounds:
            raise GlassboostError(
                f"No more tree left for updating: the model has {counted(source.n_rounds, 'round')}"
                ", and process_type='update' cannot go beyond those."
            )
        ids = source.tree_range(model.n_rounds, model.n_rounds + 1)
        outputs = source.tree_outputs[ids.start : ids.stop]
        given, leaves = source.trees[ids.start : ids.stop], self._leaves_of(ids)
        trees = self._updaters.update(given, outputs, leaves, inputs)
        model.add_round(trees, outputs)
        if "refresh" in inputs.params.updater and len(model.trees) == len(trees):
            model.lacks -= {"cover", "gain", "base_weight"}
        return BuiltRound(trees, outputs, [], [])

    def _leaves_of(self, trees: range) -> Ints:
        """Updating moves no row, so the leaves of several rounds are found in one pass."""
        if trees.stop > self._walked.stop:
            count = max(len(trees), min(_MOST_TREES, _MOST_LEAVES // (self._updaters.n_rows + 1)))
            self._walked = range(len(self._source.trees))[trees.start : trees.start + count]
            self._leaves = self._updaters.leaves(self._source, self._walked)
        return self._leaves[trees.start - self._walked.start :][: len(trees)]


class RefreshingBuilder:
    """A builder whose trees then go through the updaters. Listeners see only the result."""

    def __init__(
        self,
        make_builder: MakeBuilder,
        updaters: Updaters,
        processor: Processor,
        n_tree_outputs: int,
    ) -> None:
        self._builder: TreeBuilder = make_builder(processor, n_tree_outputs)
        self._updaters, self._processor, self.binned = updaters, processor, self._builder.binned

    def build(self, inputs: RoundInputs) -> BuiltRound:
        scratch = self._processor.hold(np.zeros(inputs.margin.shape, np.float32))
        built = self._builder.build(replace(inputs, margin=scratch, dispatcher=Dispatcher()))
        trees, outputs, updaters = built.trees, built.outputs, self._updaters
        leaves = updaters.leaves(model_of(trees, outputs, updaters.model), range(len(trees)))
        return built._replace(trees=updaters.update(trees, outputs, leaves, inputs))
