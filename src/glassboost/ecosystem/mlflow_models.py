"""Models that MLflow saves under the patch, and how it loads them again.

Left alone, MLflow would list `xgboost` as the requirement of a model whose class is ours, and its
pyfunc would import xgboost. Saved models name this module as their loader, so its path is fixed.
"""

import functools
import importlib
import importlib.metadata
import inspect
from pathlib import Path
from typing import Any

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.version import __version__
from glassboost.training.booster import Booster
from glassboost.training.real_xgboost import is_patched


def connect() -> None:
    _save_with_our_loader(importlib.import_module("mlflow.xgboost"))
    _show_as_xgboost_models(importlib.import_module("mlflow.pyfunc").PyFuncModel)


def _save_with_our_loader(flavor: Any) -> None:
    save = flavor.save_model

    @functools.wraps(save)
    def save_model(*args: Any, **kwargs: Any) -> None:
        from mlflow.models import Model

        call = inspect.signature(save).bind(*args, **kwargs)
        given = call.arguments
        description = given["mlflow_model"] = given.get("mlflow_model") or Model()
        if given.get("conda_env") is None and given.get("pip_requirements") is None:
            given["pip_requirements"] = _requirements(given.pop("extra_pip_requirements", None))
        save(*call.args, **call.kwargs)
        description.flavors["python_function"]["loader_module"] = __name__
        description.save(str(Path(given["path"]) / "MLmodel"))

    flavor.save_model = save_model


def _show_as_xgboost_models(loaded_class: Any) -> None:
    """`mlflow.evaluate` asks for probabilities only from models whose loader it knows."""
    initialize = loaded_class.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        pyfunc = self.metadata.flavors.get("python_function", {})
        if pyfunc.get("loader_module") == __name__:
            pyfunc["loader_module"] = "mlflow.xgboost"

    loaded_class.__init__ = __init__


def _requirements(extra: Any) -> list[str]:
    """`mlflow.xgboost` imports pandas and scikit-learn, which mlflow-skinny does not bring."""
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in ("pandas", "scikit-learn")]
    # MLflow takes a list of requirements, or the path of a file of them.
    added = [f"-r {extra}"] if isinstance(extra, str) else list(extra or ())
    return [f"glassboost=={__version__}", *pinned, *added]


class _PythonFunction:
    """Serves a model in a process without the patch, which need not have XGBoost."""

    def __init__(self, model: Any) -> None:
        self.xgb_model = model  # MLflow's name.

    def get_raw_model(self) -> Any:
        return self.xgb_model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        if isinstance(self.xgb_model, Booster):
            data = DMatrix(data, enable_categorical=True)
        return self.xgb_model.predict(data, **(params or {}))


def _load_pyfunc(path: str) -> Any:
    """MLflow calls this, with the model's file or its folder."""
    loaded = importlib.import_module("mlflow.xgboost")._load_pyfunc(path)
    return loaded if is_patched() else _PythonFunction(loaded.xgb_model)
