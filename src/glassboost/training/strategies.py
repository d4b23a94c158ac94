"""The choice of a boosting strategy."""

from functools import partial

from glassboost.foundation.params import Params
from glassboost.model.ensemble import Model
from glassboost.training.boosting import Boosting, MakeBuilder, TreeBoosting
from glassboost.training.builders import Builders
from glassboost.training.dart import DartBoosting, drops_trees
from glassboost.training.linear import LinearBoosting
from glassboost.training.updaters import Updaters
from glassboost.training.updating import RefreshingBuilder, UpdateBoosting, check_updaters


def strategy_of(params: Params) -> object:
    """If this changes between two rounds, the strategy is made again."""
    return drops_trees(params), () if params.booster == "gblinear" else params.updater


def make_boosting(builders: Builders, to_update: Model | None) -> Boosting:
    state, make_builder = builders.state, builders.make
    if state.model.linear:
        return LinearBoosting(builders)
    check_updaters(state.params)
    if to_update is not None:
        return UpdateBoosting(state, to_update, _updaters(builders), make_builder)
    make: MakeBuilder = make_builder
    # Builders obey `gamma` and `max_depth`, so `prune` finds nothing unless gains are refreshed.
    if "refresh" in state.params.updater:
        make = partial(RefreshingBuilder, make_builder, _updaters(builders))
    if drops_trees(state.params):
        return DartBoosting(state, make, builders.dtrain)
    return TreeBoosting(state, make)


def _updaters(builders: Builders) -> Updaters:
    return Updaters(builders.state, builders.dtrain, builders.collective)
