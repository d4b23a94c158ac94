"""`patch_xgboost`."""

import importlib
import importlib.util
import sys

from glassboost.ecosystem import child_processes
from glassboost.ecosystem.imports import Finder
from glassboost.foundation.errors import GlassboostError

# Modules of ours that run, by their `connect()`, once a tool's module has been imported.
_CONNECTORS = {
    "mlflow.xgboost": "glassboost.ecosystem.mlflow_models",
    "distributed": "glassboost.ecosystem.dask_workers",
}


def patch_xgboost() -> None:
    """Make `import xgboost` give glassboost, here and in this program's worker processes.

    Call it before anything imports XGBoost, which need not be installed. It cannot be undone, and
    a second call does nothing.
    """
    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    names = [name for name in list(sys.modules) if name.partition(".")[0] == "xgboost"]
    if any(sys.modules[name] is not None for name in names):
        raise GlassboostError(
            "Real XGBoost was imported first, and code that holds its classes would go on using "
            "them. Call `glassboost.patch_xgboost()` before `import xgboost` and before importing "
            "libraries that use it. In a notebook, restart the kernel first."
        )
    for name in names:
        del sys.modules[name]
    finder = Finder(_CONNECTORS)
    finder.install()
    # shap looks for these in `sys.modules`, where importing real XGBoost puts them.
    importlib.import_module("xgboost.core")
    if importlib.util.find_spec("sklearn"):
        importlib.import_module("xgboost.sklearn")
    child_processes.call_at_start(patch_xgboost)
    finder.connect_imported()
