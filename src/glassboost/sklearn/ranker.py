"""`XGBRanker`."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import is_cupy, on_host
from glassboost.foundation.errors import GlassboostError
from glassboost.sklearn import functions
from glassboost.sklearn.base import Rows, XGBModel, evaluation_rows
from glassboost.sklearn.parameters import lists_all_parameters


@lists_all_parameters
class XGBRanker(XGBModel):
    """Boosted trees that order the rows of each query. `XGBModel` has the parameters.

    A frame's column named "qid" gives the queries and is not a feature. That is how they reach
    `fit` and `score` in scikit-learn's searches. A metric function is called once for each query.
    """

    _apply_metric = staticmethod(functions.on_queries)

    def __init__(self, objective: str = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train a ranker. A query's rows must be consecutive, and each query has one weight.

        group : the number of rows in each query
        qid : each row's query, in place of `group`
        """
        if not str(self.objective).startswith("rank:"):
            raise GlassboostError(f"XGBRanker needs a 'rank:' objective, not {self.objective!r}.")
        rows = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        sets = evaluation_rows(
            eval_set,
            weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
            group=("eval_group", eval_group),
            qid=("eval_qid", eval_qid),
        )
        rows |= {"group": group, "qid": qid}
        return self._fit(rows, sets, verbose, xgb_model, feature_weights)

    def score(self, X: Any, y: Any) -> float:
        """Return the last `eval_metric` on a frame with a "qid" column, using every round."""
        evals = [(self._matrix({"data": X, "label": y}), "eval")]
        line = self.get_booster().eval_set(evals, feval=self._custom_metric())
        return float(line.rpartition(":")[2])

    def _matrix(self, rows: Rows) -> DMatrix:
        features, qid = _split_off_qid(rows["data"])
        is_given = rows.get("qid") is not None or rows.get("group") is not None
        if is_given == (qid is not None):
            raise GlassboostError(
                "Either `group` or `qid` (for evaluation `eval_group` or `eval_qid`), or a column "
                "of X named 'qid', must give the queries: exactly one of them."
            )
        return super()._matrix(rows if is_given else rows | {"data": features, "qid": qid})

    def _features(self, X: Any) -> Any:
        return _split_off_qid(X)[0]

    def _get_type(self) -> str:
        return "ranker"


def _split_off_qid(X: Any) -> tuple[Any, Any]:
    X = X if is_cupy(X) else on_host(X)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and "qid" in frame.columns:
        return frame.drop("qid").to_native(), frame["qid"].to_numpy()
    return X, None
