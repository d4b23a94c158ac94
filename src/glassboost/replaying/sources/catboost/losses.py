"""CatBoost's losses as glassboost's objectives."""

import json
from typing import Any, NamedTuple

from glassboost.foundation.errors import NotConvertibleError
from glassboost.foundation.params import Settings, parse
from glassboost.replaying.sources.catboost.stored import StoredModel

# glassboost has these losses, up to a constant factor.
_SAME_LOSS = {
    "RMSE": "reg:squarederror",
    "MultiRMSE": "reg:squarederror",
    "MAE": "reg:absoluteerror",
    "Quantile": "reg:quantileerror",
    "Huber": "reg:huber",
    "MultiClassOneVsAll": "multi:onevsall",
    "Poisson": "count:poisson",
    "Tweedie": "reg:tweedie",
    "Logloss": "binary:logistic",
    "CrossEntropy": "binary:logistic",
    "MultiLogloss": "binary:logistic",
    "MultiCrossEntropy": "binary:logistic",
    "MultiClass": "multi:softprob",
}
# For these it has only an objective that predicts in the same way. Any other predicts its margin.
_SAME_LINK = {"Focal": "binary:logistic"}


class Loss(NamedTuple):
    """name : CatBoost's, or "" if the file does not say"""

    name: str
    options: dict[str, str]

    @property
    def is_ours(self) -> bool:
        return self.name in _SAME_LOSS

    def __str__(self) -> str:
        options = ";".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name}:{options}" if options else self.name


def loss_of(model: StoredModel) -> Loss:
    """A sum of models keeps no parameters, but may keep its loss."""
    described: Any = model.info.get("loss_function") or model.info.get("params", {}).get(
        "loss_function", {}
    )
    if isinstance(described, str):
        described = json.loads(described)
    options = {str(key): str(value) for key, value in described.get("params", {}).items()}
    options.pop("__params_key_order", None)
    return Loss(str(described.get("type", "")), options)


def objective_of(model: StoredModel) -> Settings:
    loss, n_outputs = loss_of(model), len(model.bias)
    if loss.name == "RMSEWithUncertainty":
        raise NotConvertibleError("the loss RMSEWithUncertainty")
    by_classes = "binary:logistic" if n_outputs == 1 else "multi:softprob"
    default = by_classes if classes_of(model) else "reg:squarederror"
    settings: Settings = {"objective": (_SAME_LOSS | _SAME_LINK).get(loss.name, default)}
    match settings["objective"]:
        case "multi:softprob" | "multi:onevsall":
            settings["num_class"] = n_outputs
        case "reg:quantileerror":
            settings["quantile_alpha"] = (float(loss.options.get("alpha", 0.5)),) * n_outputs
        case "reg:tweedie":
            settings["tweedie_variance_power"] = float(loss.options["variance_power"])
        case "reg:huber":
            settings["huber_slope"] = float(loss.options["delta"])
        case "count:poisson":
            settings["max_delta_step"] = 0.0
    return parse(settings)


def classes_of(model: StoredModel) -> tuple[Any, ...]:
    """Return a classifier's labels in the order of its outputs."""
    described = model.info.get("class_params") or model.info.get("multiclass_params")
    if not described or loss_of(model).name.startswith(("MultiLogloss", "MultiCrossEntropy")):
        return ()
    names, labels = described.get("class_names"), described["class_to_label"]
    classes = tuple(names[int(label)] for label in labels) if names else tuple(labels)
    if described.get("class_label_type") == "Boolean":
        classes = tuple(str(name).lower() in ("true", "1") for name in classes)
    if len(set(classes)) != len(classes) or len(classes) not in (0, max(len(model.bias), 2)):
        raise ValueError(f"it names {len(classes)} classes, but has {len(model.bias)} outputs")
    return classes
