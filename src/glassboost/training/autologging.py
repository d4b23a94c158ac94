"""Tell the user when MLflow waits for XGBoost's training, and so misses ours."""

import sys

from glassboost.foundation.errors import warn
from glassboost.training.real_xgboost import is_patched


def warn_if_autologging_misses_this_run() -> None:
    mlflow = sys.modules.get("mlflow.utils.autologging_utils")
    if mlflow and not is_patched() and not mlflow.autologging_is_disabled("xgboost"):
        warn(
            "not-autologged",
            "MLflow will not log this training: its autologging watches real XGBoost. Call "
            "`glassboost.patch_xgboost()` at the start of the program.",
        )
