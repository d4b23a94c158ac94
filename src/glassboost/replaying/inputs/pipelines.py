"""scikit-learn's pipelines and searches: the model at their end, and the steps that lead to it.

They are known by their attributes, so those of imbalanced-learn, Optuna and others work too.
"""

from contextlib import suppress
from typing import Any

from glassboost.foundation.errors import GlassboostError


def unwrapped(model: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the estimator that `model` ends in, and the steps that transform its input."""
    steps: list[Any] = []
    while True:
        if hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif _is_pipeline(model):
            steps += _transformers(model.steps[:-1])
            model = model.steps[-1][1]
        elif hasattr(model, "refit") and hasattr(model, "estimator"):
            raise GlassboostError(
                f"This {type(model).__name__} holds no fitted model. Fit it with refit=True."
            )
        else:
            return model, tuple(steps)


def transformed(
    steps: tuple[Any, ...], features: Any, training_labels: Any = None
) -> tuple[Any, list[str] | None]:
    """Return what the last estimator gets, and its columns' names if only the steps know them.

    training_labels : given if these are the rows that the steps were fitted on
    """
    names = getattr(features, "columns", None)
    for step in steps:
        try:
            if training_labels is not None and _is_cross_fitted(step):
                from sklearn.base import clone

                features = clone(step).fit_transform(features, training_labels)
            else:
                features = step.transform(features)
        except (ValueError, KeyError, TypeError) as error:
            raise GlassboostError(
                f"The pipeline's {type(step).__name__} cannot transform these rows: {error}"
            ) from error
        names = features.columns if hasattr(features, "columns") else _names_out(step, names)
    if not steps or names is None or hasattr(features, "columns"):
        return features, None
    names = [str(name) for name in names]
    return features, names if len(set(names)) == len(names) == features.shape[1] else None


def _is_pipeline(model: Any) -> bool:
    return hasattr(model, "named_steps") and bool(model.steps)


def _transformers(named_steps: list[tuple[str, Any]]) -> list[Any]:
    """Leaves out "passthrough", and the samplers, which act only while a pipeline is fitted."""
    found = []
    for _, step in named_steps:
        if _is_pipeline(step):
            found += _transformers(step.steps)
        elif hasattr(step, "transform"):
            found.append(step)
    return found


def _is_cross_fitted(step: Any) -> bool:
    """scikit-learn's `TargetEncoder` gives its training rows other values than `transform` does."""
    inner = step.get_params().values() if hasattr(step, "get_params") else ()
    return any(hasattr(each, "target_type") and hasattr(each, "cv") for each in (step, *inner))


def _names_out(step: Any, names_in: Any) -> Any:
    with suppress(AttributeError, ValueError, TypeError):  # A step need not name its columns.
        return step.get_feature_names_out(names_in)
    return None
