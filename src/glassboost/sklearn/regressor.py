"""`XGBRegressor`."""

from collections.abc import Callable
from typing import Any

from sklearn.base import RegressorMixin

from glassboost.foundation.arrays import on_host
from glassboost.sklearn.base import XGBModel
from glassboost.sklearn.parameters import lists_all_parameters


@lists_all_parameters
class XGBRegressor(RegressorMixin, XGBModel):
    """Boosted trees for one or several numeric targets. `XGBModel` has the parameters."""

    def __init__(
        self, objective: str | Callable[..., Any] | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R²."""
        return float(super().score(X, on_host(y), on_host(sample_weight)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
