"""What the adapters share whose models hold all their parameters, and match categories by value."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import Params, Settings, pairs, parse, resolve
from glassboost.grow.builder import RULES_VERSION
from glassboost.model import training_facts
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective, make_objective
from glassboost.objectives.converted import PreciseLogistic, PreciseSoftprob
from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.draws import DrawStream, Recipe
from glassboost.replaying.drops import DropHistory
from glassboost.replaying.sources.protocol import Adapter, GivenParams
from glassboost.training.configuration import settings_of_model


def empty_model(schema: Schema, objective: Settings, margin: Array, lacks: Iterable[str]) -> Model:
    """Return a model with no trees, which starts from `margin` (outputs,).

    An entry that is absent from a sparse matrix is 0 to it, and not missing.
    """
    params = resolve(objective)
    loss = make_objective(params)
    facts = training_facts.TrainingFacts(
        None, complete=(0, schema.n_columns), container="dense", categories_by_value=True
    )
    return Model(
        replace(schema, missing=facts.rules),
        loss.block(),
        loss.link_function.from_margin(np.asarray(margin, np.float32)),
        params.num_class,
        attributes={training_facts.ATTRIBUTE: facts.to_attribute()},
        formulas=params.formulas,
        lacks=frozenset(lacks),
    )


def release_in(text: str) -> tuple[int, ...] | None:
    """Return the first version number in `text`, such as (1, 2, 10)."""
    found = re.search(r"(?<![\d.])(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", text)
    return tuple(int(part or 0) for part in found.groups()) if found else None


def by_class(factors: Array | None, label: Floats, weight: Floats | None) -> Array | None:
    """Return `weight` times the factor of each row's class. A label of no class has none."""
    if factors is None:
        return weight
    codes = label[:, 0]
    is_class = np.isin(codes, np.arange(len(factors)))
    of_rows = np.append(factors, 1.0)[np.where(is_class, codes, -1).astype(np.int64)]
    return of_rows if weight is None else of_rows * weight


def precise_objective(params: Params) -> Objective:
    """Return the objective with the log losses' true hessian, p (1 - p), as float64 gives it."""
    if params.objective == PreciseSoftprob.name:
        return PreciseSoftprob(params, factor=1.0)
    is_logistic = params.objective == PreciseLogistic.name
    return PreciseLogistic(params) if is_logistic else make_objective(params)


def settings_of_user(params: Any, config: Any, held: Mapping[str, Any]) -> Settings:
    """Return what a user's `params` add to the parameters that a model holds: how to score it."""
    if config is not None or isinstance(params, str | os.PathLike):
        raise GlassboostError("This model holds its own parameters, so it takes no config.")
    settings = {}
    for name, value in pairs(params or {}):
        if name in ("eval_metric", "nthread") and str(value) != str(held.get(name)):
            settings[name] = value
        elif name not in held:
            warn("unused-parameter", f"The replay does not use the parameter {name!r}.")
        elif value is not None and str(value) != str(held[name]):
            warn(
                "parameter-contradicted",
                f"`{name}` is given as {value}, but the model itself says {held[name]}, so the "
                "replay uses that.",
            )
    return parse(settings)


class ConvertedAdapter(Adapter):
    """The members that are the same for each library that has no dart and one set of formulas."""

    steps_light_roots = False

    def read_data(self, data: Any) -> Any:
        return data

    def holds_bins(self, data: Any) -> bool:
        return False

    def resolve_params(self, model: Model, settings: Settings) -> Params:
        return resolve(settings | settings_of_model(model), model.schema)

    def rules_version(self, model: Model) -> int:
        return RULES_VERSION

    def infer_from_splits(
        self, model: Model, given: GivenParams, data: DMatrix, cuts: Cuts
    ) -> dict[str, Any]:
        return {}

    def other_release(self, params: Params) -> None:
        return None

    def other_readings(self, model: Model, given: GivenParams) -> Iterator[Model]:
        return iter(())

    def drops_trees(self, model: Model, library_params: Mapping[str, Any]) -> bool:
        return False

    def drop_histories(
        self, model: Model, params: Params, library_params: Mapping[str, Any]
    ) -> Iterator[DropHistory]:
        return iter(())

    def draw_candidates(self, evidence: DrawEvidence) -> Iterator[Recipe]:
        return iter(())

    def draw_stream(self, recipe: Recipe, model: Model, data: DMatrix) -> DrawStream:
        raise ValueError(f"No samples of {self.library} can be drawn again.")
