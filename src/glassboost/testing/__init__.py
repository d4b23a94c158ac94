"""Regression tests for training. Every pytest run imports this package, so it imports lazily."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glassboost.trace.reader import Trace

__all__ = ["assert_same_training"]

UPDATE_FLAG = "--glassboost-update"


def assert_same_training(
    baseline: "Trace | str | os.PathLike[str]", trace: "Trace | str | os.PathLike[str]"
) -> None:
    """Raise an `AssertionError` that explains the first divergence of two traces, if any."""
    __tracebackhide__ = True
    from glassboost.analysis.diff import diff

    result = diff(baseline, trace)
    if result.first is not None:
        raise AssertionError(f"Training (B) differs from its baseline (A).\n{result}")
