"""Boosting: the trainer, the Booster, and the loops that drive them."""

import importlib
from typing import Any

_HOMES = {"cv": "cross_validation", "train": "loop"}


def __getattr__(name: str) -> Any:
    """Serve the names that programs take from `xgboost.training`, on first use."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
