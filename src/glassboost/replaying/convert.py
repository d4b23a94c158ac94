"""`convert`: any supported library's model as a `Booster` of ours."""

from typing import Any

from glassboost.model import files
from glassboost.replaying.inputs.models import open_model
from glassboost.training.booster import Booster


def convert(model: Any) -> Booster:
    """Return a `Booster` that predicts as `model` does, or raise `NotConvertibleError`.

    model : a Booster or fitted estimator of a supported library, a model file, or a trace. Of a
        pipeline or a search, only the model at its end is converted.

    If early stopping makes the model predict with its first rounds only, the others are left out.
    """
    opened = open_model(model)
    converted, n_rounds = opened.read(), opened.conventions.n_rounds
    if n_rounds and n_rounds < converted.n_rounds and not converted.linear:
        converted = converted.select_rounds(range(n_rounds))
    converted.require_complete("be converted")
    return Booster(model_file=files.dumps(converted, "ubj"))
