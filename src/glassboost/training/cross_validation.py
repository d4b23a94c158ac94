"""`cv`: one booster a fold, trained in step, with scores averaged over the folds."""

import importlib.util
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Doubles, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import RawParams, pairs, parse
from glassboost.training.arguments import require_count, require_function, require_matrix
from glassboost.training.booster import Booster
from glassboost.training.callbacks import CallbackList
from glassboost.training.evaluation import CustomMetric
from glassboost.training.trainer import CustomObjective

Preprocessor = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, RawParams]]


class Fold:
    """One fold's matrices and booster, under the names that callbacks for XGBoost's `cv` use."""

    def __init__(self, dtrain: DMatrix, dtest: DMatrix, params: RawParams) -> None:
        self.dtrain, self.dtest = dtrain, dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(params, [dtrain, dtest])


class Folds:
    """The `model` that callbacks see in `cv`. What they set goes to every fold."""

    def __init__(self, cvfolds: list[Fold]) -> None:
        self.cvfolds = cvfolds

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    @property
    def best_iteration(self) -> int:
        return self.cvfolds[0].bst.best_iteration

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return self.cvfolds[0].bst.best_score

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)


def cv(
    params: RawParams,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Preprocessor | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Iterable[Any] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
) -> Any:
    """Cross-validate, as `xgboost.cv` does and with the same folds for the same `seed`.

    Returns a row for each round, with columns such as "test-rmse-mean" and "test-rmse-std": a
    pandas frame, or else a dict of lists. After an early stop the last row is the best round.

    folds : a scikit-learn splitter or (training rows, test rows) pairs, in place of `nfold`
    stratified : keep each class's share in every fold; such folds are always shuffled
    metrics : replaces the parameter `eval_metric`
    fpreproc : `fpreproc(dtrain, dtest, params)` returns those three, changed for one fold
    callbacks : `TrainingCallback`s see all folds; observers watch the first
    """
    require_matrix(dtrain, "dtrain")
    require_function(obj, "obj")
    require_function(custom_metric, "custom_metric")
    n_rounds = require_count(num_boost_round, "num_boost_round")
    watchers = CallbackList(callbacks)
    watchers.add_built_ins(verbose_eval, early_stopping_rounds, maximize, show_stdv)
    metrics = metrics or parse(params).get("eval_metric", ())
    shared = {name: value for name, value in pairs(params) if name != "eval_metric"}
    prepared = []
    for rows in _choose_rows(dtrain, nfold, stratified, folds, seed, shuffle):
        fitted, held_out = (dtrain.slice(part, allow_groups=True) for part in rows)
        own: RawParams = shared
        if fpreproc is not None:
            fitted, held_out, own = fpreproc(fitted, held_out, dict(shared))
        prepared.append(Fold(fitted, held_out, [*pairs(own), ("eval_metric", metrics)]))
    table = _run_folds(Folds(prepared), n_rounds, watchers, obj, custom_metric)
    if as_pandas and importlib.util.find_spec("pandas"):
        return importlib.import_module("pandas").DataFrame(table)
    return table


def _run_folds(
    folds: Folds,
    n_rounds: int,
    callbacks: CallbackList,
    objective: CustomObjective | None,
    metric: CustomMetric | None,
) -> dict[str, list[float]]:
    table: dict[str, list[float]] = {}
    callbacks.call_with_model("before_training", folds)
    with ExitStack() as watching:
        sessions = []
        for fold in folds.cvfolds:
            listeners = callbacks.listeners if fold is folds.cvfolds[0] else []
            session = fold.bst.session(fold.dtrain, fold.watchlist, objective, metric, listeners)
            sessions.append(watching.enter_context(session))
        for epoch in range(n_rounds):
            if callbacks.asks_to_stop("before_iteration", folds, epoch):
                break
            scores = [session.add_round() for session in sessions]
            values = np.array([each[key] for key in scores[0] for each in scores])
            means, deviations = _mean_and_deviation(values.reshape(-1, len(scores)))
            for key, mean, deviation in zip(scores[0], means, deviations, strict=True):
                table.setdefault("-".join([*key, "mean"]), []).append(mean)
                table.setdefault("-".join([*key, "std"]), []).append(deviation)
                callbacks.log({key: (mean, deviation)})
            if callbacks.asks_to_stop("after_iteration", folds, epoch):
                n_rounds = int(folds.attr("best_iteration") or epoch) + 1
                break
        callbacks.call_with_model("after_training", folds)
    return {name: column[:n_rounds] for name, column in table.items()}


def _mean_and_deviation(values: Doubles) -> tuple[list[float], list[float]]:
    """Return those of each row, as `np.mean` and `np.std` do at many times the cost."""
    mean = np.add.reduce(values, axis=1, keepdims=True) / values.shape[1]
    variance = np.add.reduce(np.square(values - mean), axis=1) / values.shape[1]
    return mean[:, 0].tolist(), np.sqrt(variance).tolist()


def _choose_rows(
    data: DMatrix, nfold: int, stratified: bool, folds: Any, seed: int, shuffle: bool
) -> list[tuple[Longs, Longs]]:
    """Return each fold's (training rows, test rows)."""
    if folds is None and seed is not None and require_count(seed, "seed") >= 2**32:
        raise GlassboostError(f"`seed` must be below 2**32, not {seed}.")
    if folds is None and stratified:
        from sklearn.model_selection import StratifiedKFold

        nfold = require_count(nfold, "nfold", least=2)
        folds = StratifiedKFold(nfold, shuffle=True, random_state=seed)
    if hasattr(folds, "split"):
        labels = data.get_label()
        try:
            folds = list(folds.split(X=labels, y=labels))
        except ValueError as error:
            raise GlassboostError(f"The rows cannot be split into these folds: {error}") from None
    if folds is not None:
        try:
            chosen = [(np.asarray(fitted), np.asarray(held_out)) for fitted, held_out in folds]
        except (TypeError, ValueError):
            raise GlassboostError(
                "`folds` must be a scikit-learn splitter, or pairs of training rows and test rows. "
                "A number of folds goes in `nfold`."
            ) from None
        if not chosen:
            raise GlassboostError("`folds` holds no fold.")
        return chosen

    bounds = data.meta.group_ptr
    n_units, unit = (data.meta.n_rows, "rows") if bounds is None else (len(bounds) - 1, "groups")
    if require_count(nfold, "nfold", least=2) > n_units:
        raise GlassboostError(f"`nfold` is {nfold}, but there are only {n_units} {unit}.")
    order = np.random.RandomState(seed).permutation(n_units) if shuffle else np.arange(n_units)
    parts = np.array_split(order, nfold)
    if bounds is not None:
        parts = [np.concatenate([np.arange(*bounds[g : g + 2]) for g in part]) for part in parts]
    return [(np.concatenate(parts[:k] + parts[k + 1 :]), parts[k]) for k in range(nfold)]
