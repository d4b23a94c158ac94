"""What the call stack tells of a fit: where the script asked for it, and if it is one of many."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

_SEARCHES = (
    *("sklearn.model_selection._validation", "sklearn.feature_selection", "optuna"),
    *("optuna_integration", "hyperopt", "skopt", "flaml"),
)
_CLUSTERS = ("xgboost.dask", "lightgbm.dask", "glassboost.dask", "glassboost.cluster")
_PIPELINES = ("sklearn.pipeline", "imblearn.pipeline")
_NOT_THE_SCRIPT = sys.stdlib_module_names | {
    *("glassboost", "xgboost", "lightgbm", "catboost", "sklearn", "imblearn", "joblib", "loky"),
    *_SEARCHES,
}


class Caller(NamedTuple):
    """site : equal for the fits that come from the same lines, as in a loop

    line : the script's innermost one, as "train.py:12". It is empty in a library's worker.
    is_search : it is a trial of a search, or a fold of scikit-learn's cross-validation
    is_candidate : it is a trial of one of scikit-learn's searches, which end with their own refit
    estimator : the class name of the outermost estimator whose `fit` is `library`'s
    """

    site: str
    line: str
    is_search: bool
    is_candidate: bool
    is_on_cluster: bool
    estimator: str | None


def caller_of(library: str) -> Caller:
    frames = list(_frames())
    lines = [
        f"{frame.f_code.co_filename}:{frame.f_lineno}"
        for frame in frames
        if _module(frame).partition(".")[0] not in _NOT_THE_SCRIPT
        if not frame.f_code.co_filename.startswith("<")
    ]
    is_search = any(_is_in(frame, _SEARCHES) for frame in frames)
    trials = [frame for frame in frames if frame.f_code.co_name == "_fit_and_score"]
    fits = [each for each in frames if each.f_code.co_name == "fit" and _is_in(each, (library,))]
    estimator = fits[-1].f_locals.get("self") if fits else None
    return Caller(
        hashlib.sha256(repr((library, is_search, lines)).encode()).hexdigest()[:16],
        Path(lines[0]).name if lines else "",
        is_search,
        any(frame.f_locals.get("parameters") is not None for frame in trials),
        any(_is_in(frame, _CLUSTERS) for frame in frames),
        None if estimator is None else type(estimator).__name__,
    )


def names_from_pipeline() -> list[str] | None:
    """Return the names of the columns that the pipeline which is being fitted gives its model."""
    for frame in _frames():
        if frame.f_code.co_name == "fit" and _is_in(frame, _PIPELINES):
            pipeline: Any = frame.f_locals.get("self")
            with suppress(Exception):  # A step need not name its columns.
                return [str(name) for name in pipeline[:-1].get_feature_names_out()]
            return None
    return None


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    """A module that was started with `-m`, as joblib's workers are, has its name in its spec."""
    return str(getattr(frame.f_globals.get("__spec__"), "name", frame.f_globals.get("__name__")))


def _is_in(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return f"{_module(frame)}.".startswith(tuple(f"{package}." for package in packages))
