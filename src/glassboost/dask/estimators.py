"""The scikit-learn estimators, for Dask collections."""

import copy
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from glassboost import sklearn
from glassboost.dask.matrices import DaskDMatrix, client_of
from glassboost.dask.partitions import delayed_partitions
from glassboost.dask.prediction import map_rows
from glassboost.dask.training import train
from glassboost.foundation.arrays import Array, on_host
from glassboost.foundation.errors import GlassboostError
from glassboost.sklearn.base import Rows
from glassboost.sklearn.classifier import class_codes, distinct_labels
from glassboost.sklearn.parameters import lists_all_parameters
from glassboost.training.booster import Booster
from glassboost.training.callbacks import EvalsLog


class _OnDask(sklearn.XGBModel):
    """Fits on the cluster of `client`, and predicts with the plain estimator on each partition."""

    _plain: type[sklearn.XGBModel]
    _client: Client | None = None

    def __init__(self, *, coll_cfg: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.coll_cfg = coll_cfg

    @property
    def client(self) -> Client:
        """The default client, until another is assigned."""
        return client_of(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """Return a Dask array."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict", X, base_margin, output_margin=output_margin, **options)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Any:
        """Return the leaf that each row reaches in each tree, as a Dask array."""
        return self._map("apply", X, None, iteration_range=iteration_range)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy or R². Predictions, labels and weights come to the client for it."""
        truth, predicted, weights = map(self._fetched, (y, self.predict(X), sample_weight))
        measure = accuracy_score if is_classifier(self) else r2_score
        return float(measure(truth, predicted, sample_weight=weights))

    def _fetched(self, values: Any) -> Any:
        """Each worker copies its part from its card, as the client may have none."""
        if isinstance(values, da.Array):
            values = values.map_blocks(on_host, meta=on_host(values._meta))
        elif isinstance(values, dd.DataFrame | dd.Series):
            values = values.map_partitions(on_host, meta=on_host(values._meta))
        else:
            return on_host(values)
        return self.client.compute(values, sync=True)

    def _map(self, method: str, X: Any, base_margin: Any, **options: Any) -> Any:
        score = partial(_call, self._plain(missing=self.missing, n_jobs=1), method, options)
        return map_rows(self._client, self.get_booster(), score, X, base_margin, keep_index=False)

    def _matrix(self, rows: Rows) -> Any:
        return DaskDMatrix(
            self._client,
            **rows,
            missing=self.missing,
            feature_types=self.feature_types,
            enable_categorical=self.enable_categorical,
        )

    def _train(self, *arguments: Any, evals_result: EvalsLog, **options: Any) -> Booster:
        result = train(self._client, *arguments, coll_cfg=self.coll_cfg, **options)
        evals_result.update(result["history"])
        return result["booster"]


def _call(
    plain: sklearn.XGBModel,
    method: str,
    options: dict[str, Any],
    booster: Booster,
    part: Any,
    margin: Any,
) -> Array:
    fitted = copy.copy(plain)
    fitted._Booster = booster
    given = options if margin is None else options | {"base_margin": margin}
    return getattr(fitted, method)(part, **given)


class _ClassifierOnDask(_OnDask, sklearn.XGBClassifier):
    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        """Return probabilities, as a Dask array (rows, classes)."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._map("predict_proba", X, base_margin, **options)

    def _distinct_labels(self, y: Any) -> Array:
        parts = [dask.delayed(distinct_labels)(part) for part in delayed_partitions(y, "y")]
        found = self.client.compute(parts, sync=True)
        return distinct_labels(np.concatenate([each for each in found if len(each)] or found))

    def _coded(self, y: Any, classes: Array) -> Any:
        parts = [dask.delayed(_codes)(part, classes) for part in delayed_partitions(y, "y")]
        futures, shape = self.client.compute(parts), (np.nan, *y.shape[1:])
        return da.concatenate([da.from_delayed(future, shape, np.int64) for future in futures])


def _codes(part: Any, classes: Array) -> Array:
    return class_codes(part, classes).astype(np.int64).reshape(part.shape)


@lists_all_parameters
class DaskXGBRegressor(_OnDask, sklearn.XGBRegressor):
    """`XGBRegressor` for Dask collections."""

    _plain = sklearn.XGBRegressor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@lists_all_parameters
class DaskXGBClassifier(_ClassifierOnDask):
    """`XGBClassifier` for Dask collections."""

    _plain = sklearn.XGBClassifier

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@lists_all_parameters
class DaskXGBRFRegressor(_OnDask, sklearn.XGBRFRegressor):
    """`XGBRFRegressor` for Dask collections."""

    _plain = sklearn.XGBRegressor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@lists_all_parameters
class DaskXGBRFClassifier(_ClassifierOnDask, sklearn.XGBRFClassifier):
    """`XGBRFClassifier` for Dask collections."""

    _plain = sklearn.XGBClassifier

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@lists_all_parameters
class DaskXGBRanker(_OnDask, sklearn.XGBRanker):
    """`XGBRanker` for Dask collections. Queries come from `qid`, or from a column of that name.

    allow_group_split : accepted for compatibility. A query's rows always go to one worker.
    """

    _plain = sklearn.XGBRanker

    def __init__(self, *, allow_group_split: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.allow_group_split = allow_group_split

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        raise GlassboostError("DaskXGBRanker has no `score`. Give `fit` an `eval_set`.")

    def _matrix(self, rows: Rows) -> Any:
        X = rows["data"]
        has_column = isinstance(X, dd.DataFrame) and "qid" in X.columns
        if rows.get("group") is None and has_column == (rows.get("qid") is not None):
            raise GlassboostError(
                "Ranking needs its queries from exactly one of `qid` (for evaluation `eval_qid`) "
                "and a column of X named 'qid'."
            )
        split_off = {"data": X.drop(columns="qid"), "qid": X["qid"]} if has_column else {}
        return super()._matrix(rows | split_off)
