"""The module that stands in for `xgboost`, and the finder that gives it to Python's imports."""

import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from glassboost.foundation.xgboost_releases import BASELINE

# Tools choose their code by this number, so it is the release that glassboost behaves as.
_VERSION = ".".join(map(str, BASELINE))
_GLASSBOOST = sys.modules["glassboost"]
_FOLDER = Path(__file__).parents[1]
# What `from xgboost import *` binds. Our other names, such as `report`, could hide a program's own.
_STARRED = (
    *("Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix"),
    *("XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker"),
    *("XGBRegressor", "build_info", "collective", "config_context", "cv", "get_config"),
    *("plot_importance", "plot_tree", "set_config", "to_graphviz", "train"),
)


class _StandIn(ModuleType):
    """glassboost under another name and version.

    Assignments reach glassboost too. So when MLflow wraps `xgboost.train`, it also logs the calls
    of a program that says `import glassboost as xgb`.
    """

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            has_sklearn = "xgboost.sklearn" in sys.modules
            wanted = [each for each in _STARRED if has_sklearn or not each.startswith("XGB")]
            return [each for each in wanted if hasattr(_GLASSBOOST, each)]
        # It is kept here, because MLflow reads the module's `__dict__`.
        return vars(self).setdefault(name, getattr(_GLASSBOOST, name))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("__"):
            setattr(_GLASSBOOST, name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if not name.startswith("__"):
            vars(_GLASSBOOST).pop(name, None)

    def __dir__(self) -> list[str]:
        return dir(_GLASSBOOST)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle stores the modules that a function uses. This one loads without the patch."""
        return stand_in, ()


@cache
def stand_in() -> ModuleType:
    module = _StandIn("xgboost", _GLASSBOOST.__doc__)
    vars(module).update(__version__=_VERSION, __path__=[], __file__=_GLASSBOOST.__file__)
    return module


class _Loader(importlib.abc.Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return stand_in() if spec.name == "xgboost" else None

    def exec_module(self, module: ModuleType) -> None:
        """An import returns what `sys.modules` holds afterwards, so no module runs twice."""
        if module is not stand_in():
            sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))


def _our_name(name: str) -> str:
    return "glassboost" + name.removeprefix("xgboost")


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Name: xgboost\nVersion: {_VERSION}\nSummary: glassboost, standing in\n"
        return f"Metadata-Version: 2.1\n{metadata}" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return _FOLDER.parent / path


class Finder(importlib.abc.MetaPathFinder):
    """Answers for `xgboost` and its modules, and notices when a tool's module is imported.

    connectors : by a tool's module, the module of ours whose `connect()` follows its import
    """

    def __init__(self, connectors: Mapping[str, str]) -> None:
        self._connectors = connectors

    def install(self) -> None:
        """Go just before the search of `sys.path`, so that others' import hooks still fire."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def connect_imported(self) -> None:
        for name in self._connectors:
            if sys.modules.get(name):
                self._connect(name)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname in self._connectors:
            return self._connecting(PathFinder.find_spec(fullname, path, target))
        if fullname.partition(".")[0] != "xgboost":
            return None
        ours = importlib.util.find_spec(_our_name(fullname))
        if ours is None:
            return None
        is_package = ours.submodule_search_locations is not None
        return ModuleSpec(fullname, _Loader(), origin=ours.origin, is_package=is_package)

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        """Answer a question about XGBoost's version, but stay out of lists of what is installed."""
        if (getattr(context, "name", None) or "").lower() == "xgboost":
            yield _Distribution()

    def _connecting(self, spec: Any) -> ModuleSpec | None:
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_connect(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == spec.name:  # A zip file's modules share one loader.
                self._connect(spec.name)

        spec.loader.exec_module = execute_and_connect
        return spec

    def _connect(self, name: str) -> None:
        importlib.import_module(self._connectors[name]).connect()
