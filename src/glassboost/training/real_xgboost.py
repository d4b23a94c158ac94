"""Boosters for real XGBoost: as its own class, and as its callbacks expect to be given them."""

import copyreg
import importlib
import json
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.xgboost_releases import truncates_category_names
from glassboost.model import files, training_facts
from glassboost.model.category_names import cut_names_short


def import_xgboost(caller: str) -> ModuleType:
    try:
        return importlib.import_module("xgboost")
    except ImportError:
        raise GlassboostError(f"`{caller}` needs XGBoost: pip install xgboost") from None


def is_patched() -> bool:
    """Whether `patch_xgboost` has made `xgboost` mean glassboost."""
    return getattr(sys.modules.get("xgboost.core"), "__name__", "") == "glassboost.core"


def to_xgboost(booster: Any) -> Any:
    xgboost = import_xgboost("to_xgboost")
    if is_patched():
        return booster.copy()
    release = tuple(map(int, xgboost.__version__.split(".")[:2]))
    model = _model_file(booster, truncates_category_names(release))
    try:
        real = xgboost.Booster(model_file=model)
        kind = json.loads(real.save_config())["learner"]["gradient_booster"]["name"]
        real.load_config(_config(booster, kind))
        real.set_attr(**{training_facts.ATTRIBUTE: None})
        real.save_config()  # It checks its parameters only when it first needs them.
    except xgboost.core.XGBoostError as error:
        cause = str(error).partition("Stack trace")[0].strip()
        message = f"XGBoost {xgboost.__version__} cannot take this model. It says: {cause}"
        raise GlassboostError(message) from None
    return real


def _model_file(booster: Any, cuts_names_short: bool) -> bytearray:
    schema = booster.model.schema
    names = [name for column in schema.categories.values() for name in column]
    if not cuts_names_short or all(str(name).isascii() for name in names):
        return booster.save_raw()
    document = json.loads(booster.save_raw("json"))
    trees = document["learner"]["gradient_booster"]
    cut_names_short(trees.get("gbtree", trees)["model"]["cats"], schema)
    return bytearray(json.dumps(document, ensure_ascii=False).encode())


def _config(booster: Any, kind: str) -> str:
    """`kind` is the booster that the model file names, which is dart if trees have weights."""
    config = json.loads(booster.save_config())
    learner = config["learner"]
    given = learner["gradient_booster"]
    if given["name"] != kind:
        trees = given.get("gbtree", given)
        dropout = {"dart_train_param": given.get("dart_train_param", {})}
        as_dart = {"name": "dart", "gbtree": trees}
        learner["gradient_booster"] = (as_dart if kind == "dart" else trees) | dropout
        learner["learner_train_param"]["booster"] = kind
    if learner["generic_param"]["device"].startswith("opencl"):
        learner["generic_param"]["device"] = "cpu"
    return json.dumps(config)


class PickledByXGBoost:
    """The buffer in a pickle of an `xgboost.Booster`, which reaches our class under the patch."""

    def __init__(self, buffer: bytes | bytearray) -> None:
        self._model, self._config = files.split_snapshot(buffer)

    def save_raw(self) -> bytes:
        return self._model

    def save_config(self) -> str:
        return self._config


def is_xgboost_callback(callback: Any) -> bool:
    module = sys.modules.get("xgboost.callback")
    base = getattr(module, "TrainingCallback", None)
    # The name may lead to our own module, under the patch or an alias of the user's.
    return base is not None and base.__module__ == "xgboost.callback" and isinstance(callback, base)


class XGBoostCallback:
    """Calls a callback of real XGBoost with a booster that is also an `xgboost.Booster`.

    Optuna's takes any other object for the folds of `cv`, and `EarlyStopping` refuses `save_best`.
    """

    def __init__(self, callback: Any) -> None:
        self.callback = callback

    def before_training(self, model: Any) -> Any:
        return _as_ours(self.callback.before_training(_as_both(model)))

    def after_training(self, model: Any) -> Any:
        return _as_ours(self.callback.after_training(_as_both(model)))

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return self.callback.before_iteration(_as_both(model), epoch, evals_log)

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return self.callback.after_iteration(_as_both(model), epoch, evals_log)


class _Both:
    """Mixed into a class that derives from both boosters. All its state and methods are ours."""

    ours: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg._reconstructor, (self.ours, object, None), self.__getstate__()  # type: ignore[attr-defined]

    def predict(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        return self._method("predict", [data])(data, *args, **kwargs)

    def eval_set(self, evals: Any, *args: Any, **kwargs: Any) -> Any:
        evals = list(evals)
        return self._method("eval_set", [data for data, _ in evals])(evals, *args, **kwargs)

    def _method(self, name: str, matrices: list[Any]) -> Callable[..., Any]:
        """Only XGBoost can score its own matrices, which may hold nothing but bins."""
        is_theirs = any(isinstance(data, sys.modules["xgboost"].DMatrix) for data in matrices)
        return getattr(to_xgboost(self) if is_theirs else _as_ours(self), name)


@cache
def _both(ours: type) -> type:
    return type("Booster", (_Both, ours, sys.modules["xgboost"].Booster), {"ours": ours})


def _as_both(model: Any) -> Any:
    is_booster = hasattr(model, "to_xgboost")  # In `cv`, the model is all the folds.
    return _sharing_state(model, _both(type(model))) if is_booster else model  # type: ignore[arg-type]


def _as_ours(model: Any) -> Any:
    return _sharing_state(model, model.ours) if isinstance(model, _Both) else model


def _sharing_state(booster: Any, kind: type) -> Any:
    twin: Any = object.__new__(kind)
    twin.__dict__ = vars(booster)
    return twin
