"""The estimators' parameters, and how scikit-learn reads, sets and clones them."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from glassboost.events import Listener

Estimator = TypeVar("Estimator", bound="Parameterized")


@dataclass(kw_only=True, eq=False, repr=False)
class Declared:
    """XGBoost's named arguments. None leaves a parameter at the default of `train`."""

    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    grow_policy: str | None = None
    learning_rate: float | None = None
    n_estimators: int | None = None
    verbosity: int | None = None
    objective: str | Callable[..., Any] | None = None
    booster: str | None = None
    tree_method: str | None = None
    n_jobs: int | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    scale_pos_weight: float | None = None
    base_score: float | list[float] | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    missing: float = np.nan
    num_parallel_tree: int | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    importance_type: str | None = None
    device: str | None = None
    validate_parameters: bool | None = None
    enable_categorical: bool | None = None
    feature_types: Sequence[str] | None = None
    feature_weights: Any = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    multi_strategy: str | None = None
    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    callbacks: Sequence[Any] | None = None


_DECLARED = frozenset(field.name for field in fields(Declared))


class Parameterized(BaseEstimator, Declared):
    """Takes any further training parameter too, and keeps it in `kwargs`."""

    # Without this attribute onnxmltools reads `objective` as given, not as fitted to the classes.
    kwargs: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, **params: Any) -> None:
        Declared.__init__(self, **{name: params.pop(name) for name in _DECLARED & params.keys()})
        if params:
            self.kwargs = params

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return list(_sorted_names(cls))  # type: ignore[arg-type]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every parameter, those in `kwargs` included."""
        return super().get_params(deep) | self.kwargs

    def set_params(self, **params: Any) -> Self:
        """Set parameters. They are checked by `fit`."""
        named = self._get_param_names()
        for name, value in params.items():
            if name in named:
                setattr(self, name, value)
            else:
                self.kwargs = {**self.kwargs, name: value}
        return self

    def __sklearn_clone__(self) -> Self:
        """Share observers with the clone: the user could not read what a copy records."""
        bare = copy.copy(self)
        bare.callbacks = None
        twin = BaseEstimator.__sklearn_clone__(bare)
        if isinstance(self.callbacks, list | tuple):
            shared = {id(item): item for item in self.callbacks if isinstance(item, Listener)}
            twin.callbacks = copy.deepcopy(self.callbacks, shared)
        else:
            twin.callbacks = self.callbacks
        return twin


def _named_arguments(kind: type) -> dict[str, inspect.Parameter]:
    """Collect the arguments of each `__init__` in the hierarchy. A subclass's win."""
    named: dict[str, inspect.Parameter] = {}
    for base in reversed(kind.__mro__):
        if issubclass(base, Declared) and "__init__" in vars(base):
            _, *arguments = inspect.signature(vars(base)["__init__"]).parameters.values()
            variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
            named |= {each.name: each for each in arguments if each.kind not in variadic}
    return named


@functools.lru_cache
def _sorted_names(kind: type) -> tuple[str, ...]:
    return tuple(sorted(_named_arguments(kind)))


def lists_all_parameters(kind: type[Estimator]) -> type[Estimator]:
    """Spell out `**kwargs` in the signature, for `help` and for scikit-learn's short `repr`."""
    init = vars(kind)["__init__"]
    *own, rest = inspect.signature(init).parameters.values()
    positional = {each.name: each for each in own if each.kind != each.KEYWORD_ONLY}
    by_keyword = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, each in _named_arguments(kind).items()
        if name not in positional
    ]
    init.__signature__ = inspect.Signature([*positional.values(), *by_keyword, rest])
    return kind
