"""The approximate median significance of a selection of rows, from particle physics."""

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import log1p
from glassboost.metrics.base import Metric
from glassboost.objectives.task import Task

# What the metric's definition adds to the weight of the selected background rows.
_EXTRA_BACKGROUND = 10.0


class MedianSignificance(Metric):
    """`ams@r` selects the share r of the rows with the highest predictions.

    If that is no row or all rows, it takes the best threshold instead. Where the share ends among
    tied rows, each of them counts in part, so that their order does not matter.
    """

    family = "ams"
    maximize = True
    takes_argument = True

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        if argument is None or not 0 <= self._number(argument) <= 1:
            raise GlassboostError(
                f"The metric {self.name!r} needs the share of rows to select, from 0 to 1, "
                "as in 'ams@0.15'."
            )
        self._share = np.float32(argument)
        self.name = f"ams@{self._share:g}"

    def __call__(self, prediction: Floats, task: Task) -> float:
        task.require_one_label(self.name)
        task.require_shape(prediction, 1, self.name)
        score = task.gather(prediction[:, 0])
        if not len(score) or np.isnan(score).any():
            return np.nan
        is_signal = task.gather(task.label_columns[0]) > 0.5
        weight, scale = to_fixed(task.gather(task.weight_or_ones()))
        order = np.argsort(-score)
        # How many rows lie above each threshold, from none to all.
        counts = np.r_[0, np.flatnonzero(score[order[1:]] != score[order[:-1]]) + 1, len(score)]
        signal, background = (
            np.r_[0, np.cumsum((weight * chosen)[order])][counts] / scale
            for chosen in (is_signal, ~is_signal)
        )
        n_selected = int(self._share * np.float32(len(score)))
        if not 0 < n_selected < len(score):
            return float(_significance(signal[:-1], background[:-1]).max())
        stop = counts.searchsorted(n_selected)
        left_out = (counts[stop] - n_selected) / (counts[stop] - counts[stop - 1])
        sums = (
            s[stop : stop + 1] - left_out * (s[stop] - s[stop - 1]) for s in (signal, background)
        )
        return float(_significance(*sums)[0])


def _significance(signal: Doubles, background: Doubles) -> Doubles:
    background = background + _EXTRA_BACKGROUND
    squared = 2 * ((signal + background) * log1p(signal / background) - signal)
    return np.sqrt(np.maximum(squared, 0))
