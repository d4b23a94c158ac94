"""XGBoost's classes for custom objectives. Pass an instance wherever a function would go."""

from abc import ABC, abstractmethod
from typing import Any

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats

__all__ = ["Objective", "TreeObjective"]


class Objective(ABC):
    """A custom objective that is also told the round."""

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Floats, dtrain: DMatrix) -> tuple[Any, Any]:
        """Return the gradient and the hessian at the margin `y_pred`, each of its shape.

        iteration : how many rounds the model has so far
        """


class TreeObjective(Objective):
    """A custom objective that may give the search for splits a gradient of its own."""

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Reduce this round's gradient and hessian to fewer columns, or return None not to.

        The splits are chosen on the result, which is (rows,) or (rows, columns). The leaves still
        get their values from `grad` and `hess`. It needs multi_strategy="multi_output_tree".
        """
        return None
