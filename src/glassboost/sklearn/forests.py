"""Random forests: one round, in which `n_estimators` trees grow side by side."""

from typing import Any

from glassboost.foundation.errors import GlassboostError
from glassboost.sklearn.base import XGBModel
from glassboost.sklearn.classifier import XGBClassifier
from glassboost.sklearn.parameters import lists_all_parameters
from glassboost.sklearn.regressor import XGBRegressor


class _NotForForestsError(GlassboostError, NotImplementedError):
    """XGBoost raises a `NotImplementedError` here, so a handler for either one works."""


class _Forest(XGBModel):
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )

    def get_xgb_params(self) -> dict[str, Any]:
        if self.early_stopping_rounds is not None:
            raise _NotForForestsError(
                "A forest is one round, so `early_stopping_rounds` cannot apply."
            )
        n_trees = super().get_num_boosting_rounds()
        if self.num_parallel_tree not in (None, n_trees):
            raise GlassboostError("A forest's size is `n_estimators`, not `num_parallel_tree`.")
        return super().get_xgb_params() | {"num_parallel_tree": n_trees}

    def get_num_boosting_rounds(self) -> int:
        return 1


@lists_all_parameters
class XGBRFClassifier(_Forest, XGBClassifier):
    """A random forest of `n_estimators` trees a class. `XGBModel` has the parameters."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)


@lists_all_parameters
class XGBRFRegressor(_Forest, XGBRegressor):
    """A random forest of `n_estimators` trees. `XGBModel` has the parameters."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
