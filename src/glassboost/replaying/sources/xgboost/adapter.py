"""The adapter for XGBoost's models, and for glassboost's, which have the same format."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import Params, RawParams, Settings, resolve
from glassboost.foundation.xgboost_releases import (
    BASELINE_FORMULAS,
    POISSON_STEP,
    REVISED_FORMULAS,
    formulas_in,
    release_of,
)
from glassboost.model import files
from glassboost.model.ensemble import Model
from glassboost.objectives import make_objective
from glassboost.replaying.checks import Tolerance
from glassboost.replaying.draw_evidence import DrawEvidence
from glassboost.replaying.draws import DrawStream, Recipe
from glassboost.replaying.sources.protocol import Adapter, Config, GivenParams, OtherRelease
from glassboost.replaying.sources.xgboost import dart, matrices, parameters, splits
from glassboost.training.configuration import settings_of_model


class XGBoostAdapter:
    """`protocol.Adapter` describes each member."""

    library = "xgboost"
    accepts = "a Booster of glassboost or XGBoost"
    # Stored numbers are float32, and some releases also add in float32.
    tolerance = Tolerance(of_sum=2e-5, per_row=1e-7)
    steps_light_roots = True  # From 3.4 on. The leaves of earlier releases show that they did not.

    read_data = staticmethod(matrices.read_matrix)
    holds_bins = staticmethod(matrices.holds_bins)
    rules_version = staticmethod(splits.rules_version)
    infer_from_splits = staticmethod(splits.infer_from_splits)
    drops_trees = staticmethod(dart.drops_trees)
    drop_histories = staticmethod(dart.drop_histories)

    def recognises(self, source: Any) -> bool:
        """Accept any file. If it is not a model, the reader says why."""
        is_file = isinstance(source, str | os.PathLike | bytes | bytearray)
        return is_file or hasattr(_booster_of(source), "save_raw")

    def read_params(
        self, source: Any, params: RawParams | Config | None, config: Config | None
    ) -> GivenParams:
        return parameters.read_params(_booster_of(source), params, config)

    def read_model(self, source: Any, given: GivenParams, schema: Schema) -> Model:
        for_dump = given.settings | {"num_feature": schema.n_columns, "feature_names": schema.names}
        if isinstance(source, str | os.PathLike):
            model = files.load(source, for_dump)
        elif isinstance(source, bytes | bytearray):
            model = files.loads(source, for_dump)
        else:
            model = files.loads(_booster_of(source).save_raw("ubj"), for_dump)
        if unknown := [name for name in ("objective", "base_score") if name in model.unknown]:
            warn(
                "dump-incomplete",
                f"A dump holds only trees, so the replay must infer its {' and '.join(unknown)}.",
            )
        if any(tree.base_weight.shape != tree.value.shape for tree in model.trees):
            raise GlassboostError(
                "This model cannot be replayed: its splits, gains and covers come from a reduced "
                "gradient, which only its objective's `split_grad` can give. Train it in "
                "glassboost with a Recorder instead."
            )
        return replace(model, unknown=())  # The trace says what was inferred, and how well it fits.

    def resolve_params(self, model: Model, settings: Settings) -> Params:
        held = settings_of_model(model)
        # A file names the release that saved it, which need not be the one that trained it.
        held["formulas"] = settings.get("formulas", model.formulas)
        if formulas_in(release_of(held["formulas"]), held["objective"]) != model.formulas:
            held.pop("max_delta_step", None)  # Poisson's default, which depends on the formulas.
        return resolve(settings | held, model.schema)

    def draw_candidates(self, evidence: DrawEvidence) -> Iterator[Recipe]:
        return iter(())

    def draw_stream(self, recipe: Recipe, model: Model, data: DMatrix) -> DrawStream:
        raise ValueError(recipe)

    def other_release(self, params: Params) -> OtherRelease | None:
        if params.objective not in REVISED_FORMULAS:
            return None
        is_revised = params.formulas != BASELINE_FORMULAS
        other: Settings = {
            "formulas": BASELINE_FORMULAS if is_revised else REVISED_FORMULAS[params.objective]
        }
        if params.objective == "count:poisson" and params.max_delta_step in (0, POISSON_STEP):
            other["max_delta_step"] = POISSON_STEP if is_revised else 0.0
        return OtherRelease(other, is_earlier=is_revised)

    def other_readings(self, model: Model, given: GivenParams) -> Iterator[Model]:
        if "objective" in model.lacks and "objective" not in given.settings:
            yield replace(model, objective={"name": "binary:logistic"})
        # Releases have read the stored intercept as a margin, as a mean and as a probability.
        link, score = make_objective(self.resolve_params(model, {})).link_function, model.base_score
        with np.errstate(all="ignore"):
            margins = (score, np.log(score), np.log(score / (1 - score)), 0 * score)
            scores = [
                link.from_margin(m[None, :].copy(), 1)[0] for m in margins if np.isfinite(m).all()
            ]
        for other in scores:
            if other.shape == score.shape and not np.allclose(other, score):
                yield replace(model, base_score=other)


def _booster_of(source: Any) -> Any:
    return source.get_booster() if hasattr(source, "get_booster") else source


ADAPTER: Adapter = XGBoostAdapter()
