"""The warning for a first round in which no tree could split."""

from collections.abc import Sequence

import numpy as np

from glassboost.data.meta import TINY_MEAN_WEIGHT
from glassboost.foundation.arrays import Records
from glassboost.foundation.errors import warn
from glassboost.foundation.params import Params
from glassboost.grow.builder import RoundInputs
from glassboost.objectives import Task
from glassboost.training.magnitudes import GREATEST_SUM

_OPENING = "No tree of the first round has a split:"


def warn_of_stumps(
    roots: Sequence[Records], inputs: RoundInputs, task: Task, is_custom: bool
) -> None:
    """Name what blocked the root with the best split. Data with nothing to gain gets no warning."""
    own_largest = np.abs(np.asarray(inputs.pairs)[:, :, 0]).max(initial=0)
    largest = task.collective.allreduce(np.array([own_largest], np.float64), "max")[0]
    if largest == 0 and is_custom:
        warn("no-signal", f"{_OPENING} the objective gave every row a gradient of 0.")
    if not 0 < largest * task.total_weight < GREATEST_SUM:
        return  # The labels are at fault, and have had their own warning.
    params, root = inputs.params, max(roots, key=lambda root: root["gain"])
    reason, admitted_at = root["stop_reason"], float(root["admitted_at"])
    if reason == "min_child_weight":
        mean_weight = task.total_weight / root["n_rows"]
        is_tiny = task.weight is not None and mean_weight < TINY_MEAN_WEIGHT
        rescale = f" The weights average {mean_weight:.3g}; scaling them to average 1 also helps."
        warn(
            "tiny-weights" if is_tiny else "splits-blocked",
            f"{_OPENING} min_child_weight={params.min_child_weight:g} blocked every one, as the "
            f"hessians add up to {np.sum(root['hess']):.4g}. "
            f"min_child_weight={_below(admitted_at)} would admit the best."
            f"{rescale if is_tiny else ''}",
        )
    elif reason == "gamma":
        warn(
            "splits-blocked",
            f"{_OPENING} gamma={params.gamma:g} blocked every one. "
            f"gamma={_below(admitted_at)} would admit the best.",
        )
    elif reason == "constraint":
        warn("splits-blocked", f"{_OPENING} `monotone_constraints` forbids every one that gains.")
    elif reason == "no_candidate" and root["n_rows"] > 1 and not _draws(params):
        warn("no-signal", f"{_OPENING} every feature is constant or missing in all rows.")
    elif reason == "no_gain" and (penalty := _heavy_penalty(root, params)):
        warn("splits-blocked", f"{_OPENING} none gains enough under {penalty}.")
    elif reason == "no_gain" and 0 < root["gain"] <= inputs.gain_scale.floors.max():
        warn(
            "label-scale",
            f"{_OPENING} the gain floor of 1e-6 blocked every one, as the best gains "
            f"{root['gain']:.3g}. Gains grow with the gradients, so scale the weights, or a "
            "custom objective's gradients, up.",
        )


def _draws(params: Params) -> bool:
    """Whether a root may have seen only some of the rows or features."""
    columns = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
    return min(params.subsample, *columns) < 1


def _heavy_penalty(root: Records, params: Params) -> str:
    """Name a penalty that can explain why no split of a root gains."""
    hessian = np.max(root["hess"])
    if params.reg_alpha > 0 and root["gain"] <= 0:
        return f"alpha={params.reg_alpha:g}, which zeroes a leaf whose gradients add up to less"
    if params.reg_lambda > max(hessian, Params.reg_lambda):
        return f"lambda={params.reg_lambda:g}, as the hessians add up to only {hessian:.4g}"
    return ""


def _below(value: float) -> str:
    """Write a number of three digits that does not exceed `value`."""
    return f"{value * 0.995:.3g}"
