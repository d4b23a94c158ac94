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


def connect() -> None:
    flavor: Any = importlib.import_module("mlflow.xgboost")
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


def _requirements(extra: Any) -> list[str]:
    """`mlflow.xgboost` imports pandas and scikit-learn, which mlflow-skinny does not bring."""
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in ("pandas", "scikit-learn")]
    # MLflow takes a list of requirements, or the path of a file of them.
    added = [f"-r {extra}"] if isinstance(extra, str) else list(extra or ())
    return [f"glassboost=={__version__}", *pinned, *added]


class _PythonFunction:
    def __init__(self, model: Any) -> None:
        self.xgb_model = model  # MLflow's name.

    def get_raw_model(self) -> Any:
        return self.xgb_model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        if isinstance(self.xgb_model, Booster):
            data = DMatrix(data, enable_categorical=True)
        return self.xgb_model.predict(data, **(params or {}))


def _load_pyfunc(path: str) -> _PythonFunction:
    """MLflow calls this, with the model's file or its folder."""
    from mlflow.xgboost import load_model

    return _PythonFunction(load_model(str(Path(path).parent) if Path(path).is_file() else path))
