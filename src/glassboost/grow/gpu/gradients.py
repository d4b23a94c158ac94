"""Gradients on the device for the common objectives, and on the host for the others."""

import numpy as np

from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.source import Loss, tiles_in
from glassboost.objectives import Objective, Task, revised
from glassboost.objectives.multiclass import Softprob
from glassboost.objectives.pointwise import Pointwise

# Each objective's formula, and the parameter that it takes.
_POINTWISE = {
    "reg:squarederror": (Loss.SQUARED_ERROR, ""),
    "reg:logistic": (Loss.LOGISTIC, ""),
    "binary:logistic": (Loss.LOGISTIC, ""),
    "binary:logitraw": (Loss.LOGISTIC, ""),
    "reg:pseudohubererror": (Loss.PSEUDO_HUBER, "huber_slope"),
    "count:poisson": (Loss.POISSON, "max_delta_step"),
    "reg:gamma": (Loss.GAMMA_DEVIANCE, ""),
    "reg:tweedie": (Loss.TWEEDIE, "tweedie_variance_power"),
}


def write_pairs(
    device: Device, objective: Objective, margin: Buffer, task: Task, iteration: int, out: Buffer
) -> None:
    n_rows, n_outputs = margin.shape
    task.require_shape(margin, objective.n_outputs(task.meta), objective.name)  # type: ignore[arg-type]
    has_kernel = not isinstance(objective, revised.KINDS)
    if has_kernel and isinstance(objective, Softprob):
        held = task.remember((device, "classes"), lambda: _hold(device, task.label, task.weight))
        device.launch("softmax_pairs", tiles_in(n_rows), margin, n_rows, n_outputs, *held, out)
    elif has_kernel and isinstance(objective, Pointwise) and objective.name in _POINTWISE:
        key = (device, objective.section, objective.params.scale_pos_weight)
        held = task.remember(key, lambda: _hold_columns(device, objective, task))
        loss, parameter = _POINTWISE[objective.name]
        device.launch(
            "pointwise_pairs", tiles_in(n_rows) * n_outputs, margin, n_rows, n_outputs, *held, out,
            loss, float(getattr(objective.params, parameter, 0)),
        )  # fmt: skip
    else:
        pairs = np.empty(out.shape, np.float32)
        objective.gradient(np.asarray(margin), task, iteration, pairs)
        device.send(out, pairs)


def _hold_columns(device: Device, objective: Pointwise, task: Task) -> list[Buffer | None]:
    labels, weights = zip(*objective.columns(task), strict=True)
    return _hold(device, labels, None if weights[0] is None else weights)


def _hold(device: Device, *arrays: object) -> list[Buffer | None]:
    return [None if array is None else device.hold(array) for array in arrays]
