"""The base class of the objectives."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Bools, Doubles, Floats, Ints
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.objectives import links
from glassboost.objectives.block import block_of
from glassboost.objectives.task import Task


class Objective(ABC):
    """A loss, with its link, intercept and derivatives. K is the number of outputs.

    An objective holds no state but its parameters, so threads may share one.
    """

    name: ClassVar[str]
    default_metric: str
    refits_leaves: ClassVar[bool] = False
    # Whether training calls `debiased_gradient` in place of `gradient`.
    learns_biases = False
    # Whether gains shrink with the scale of the labels, as they do if gradients are residuals.
    gains_follow_labels: ClassVar[bool] = False
    # The power of the labels' scale by which gradients and hessians both grow.
    label_power = 0.0
    link_function: ClassVar[links.Link] = links.Identity()
    # The key under which a model file keeps this objective's parameters, if it has any.
    section: ClassVar[str | None] = None

    def __init__(self, params: Params) -> None:
        self.params = params

    def block(self) -> dict[str, Any]:
        """Return the `objective` block of a model file."""
        return block_of(self.name, self.section, self.params)

    def n_outputs(self, meta: Meta) -> int:
        if self.params.num_class > 1:  # A custom objective sets its outputs only through this.
            return self.params.num_class
        return 1 if meta.label is None else meta.label.shape[1]

    def validate(self, task: Task) -> None:
        """Refuse training data that this objective cannot fit, and warn of data that is useless."""
        self._check_labels(task)
        if task.total_weight == 0:
            raise GlassboostError("Every weight is zero, so there is nothing to fit.")
        self._warn_of_useless_labels(task)

    @abstractmethod
    def estimate_base_score(self, task: Task) -> Floats:
        """Return the intercept (K,) as a model file stores it: before the link."""

    def link(self, base_score: Floats) -> Floats:
        """Return the margin (K,) that training and prediction start from."""
        base_score = np.asarray(base_score, np.float32)
        if not (np.isfinite(base_score) & self.link_function.allows(base_score)).all():
            raise GlassboostError(
                f"{self.name} needs a base_score {self.link_function.domain}, "
                f"but got {', '.join(map(str, base_score.ravel()))}."
            )
        return self.link_function.to_margin(base_score)

    @abstractmethod
    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        """Write the weighted gradient and hessian at `margin` (rows, K) to `out` (K, rows, 2)."""

    def debiased_gradient(
        self, margin: Floats, task: Task, iteration: int, block: dict[str, Any], out: Floats
    ) -> dict[str, Any]:
        """Do what `gradient` does under the biases in a model's `block`. Return its next block."""
        raise TypeError(f"{self.name} learns no position biases.")

    @abstractmethod
    def loss(self, margin: Floats, task: Task) -> Doubles:
        """Return each row's weighted loss (rows,) at `margin` (rows, K), summed over outputs."""

    def pairs_at_zero(self, task: Task) -> Floats:
        """Return the gradients and hessians (K, rows, 2) at a margin of 0."""
        n_outputs = self.n_outputs(task.meta)
        pairs = np.empty((n_outputs, task.n_rows, 2), np.float32)
        self.gradient(np.zeros((task.n_rows, n_outputs), np.float32), task, 0, pairs)
        return pairs

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        """Return what `predict` returns, as a new array (rows, K or 1)."""
        return self.link_function.from_margin(margin, n_threads)

    def metric_input(self, margin: Floats, n_threads: int = 1) -> Floats:
        """Return what metrics see, as a new array (rows, K)."""
        return self.transform(margin, n_threads)

    def pair_factors(self, task: Task) -> Doubles | None:
        """Return (K,) if the labels' unit would leave an output too little hessian to be fitted.

        Training multiplies each output's gradients and hessians by its factor.
        """
        return None

    def label_estimates(self, prediction: Floats) -> Floats:
        """Return the leading columns of a `metric_input` that can be compared with a label."""
        return prediction

    def refit_leaves(
        self, margin: Floats, task: Task, output: int, position: Ints, fitted: Bools, n_nodes: int
    ) -> Floats:
        """Return the best value (n_nodes,) of each leaf, before eta. Only if `refits_leaves`.

        margin : (rows, K), from before the round
        position : (rows,), each row's leaf
        fitted : (rows,), the rows that the tree was fitted on; a node with none gets NaN
        """
        raise TypeError(f"{self.name} does not refit leaves: they keep their Newton steps.")

    @abstractmethod
    def _check_labels(self, task: Task) -> None:
        """Raise if this worker's labels are absent, of the wrong shape or out of range."""

    @abstractmethod
    def _warn_of_useless_labels(self, task: Task) -> None:
        """Warn if the labels of all workers together leave nothing to learn."""

    def _refuse_classes(self) -> None:
        if self.params.num_class > 1:
            raise GlassboostError(
                f"num_class={self.params.num_class} does not go with {self.name}. "
                "Leave it out, or use multi:softprob or multi:softmax."
            )

    def _check_buffers(self, margin: Floats, task: Task, out: Floats | None = None) -> None:
        n_outputs = self.n_outputs(task.meta)
        task.require_shape(margin, n_outputs, self.name)
        shape = (n_outputs, task.n_rows, 2)
        if out is not None and (out.shape != shape or not out.flags.c_contiguous):
            raise GlassboostError(f"Gradients need a contiguous buffer of shape {shape}.")

    def _newton_step(self, task: Task) -> Floats:
        """Return the margin (K,) after one Newton step from zero: XGBoost's general intercept."""
        pairs = self.pairs_at_zero(task)
        steps = [-task.total(p[:, 0]) / max(task.total(p[:, 1]), 1e-6) for p in pairs]
        return np.array(steps, np.float32) + np.float32(0)  # Never -0.0.


def store_pairs(grad: Any, hess: Any, weight: Floats | None, out: Floats) -> None:
    """Weight `grad` and `hess` in their own precision, and round them into `out` (rows, 2)."""
    out[:, 0] = grad if weight is None else grad * weight
    out[:, 1] = hess if weight is None else hess * weight
