"""What training must know of the size of its labels and weights."""

from dataclasses import replace

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.fixed_point import finest_scale, scale_for
from glassboost.foundation.portable_math import exp, log
from glassboost.grow.backend import Held, Processor
from glassboost.grow.gain_scale import SMALL_DEVIATION, GainScale
from glassboost.objectives import Objective, Task

# Beside a value of this size, rows of ordinary size can be lost. Beside a smaller one, only rows
# that count for nothing anyway can: a weight of 1e-20, or the gradient of a row that is fitted.
_HUGE = 2.0**32
# A value that fixed point cuts to fewer steps than this is lost.
_FEWEST_STEPS = 2**10
# A label this large, times its weight, may be a count.
_LEAST_COUNT = 0.5
# Gains are float32, and square a sum of gradients. These are the sums that they can hold.
_LEAST_SUM, GREATEST_SUM = 2.0**-63, 2.0**64


def gain_scale_of(objective: Objective, task: Task, n_outputs: int, is_custom: bool) -> GainScale:
    scale = _scale_of_labels(objective, task, n_outputs)
    if is_custom or (factors := objective.pair_factors(task)) is None:
        return scale
    # Gains grow by the same factors, which a vector tree's search undoes.
    return replace(scale, factors=1 / np.sqrt(factors), pair_factors=factors)


def _scale_of_labels(objective: Objective, task: Task, n_outputs: int) -> GainScale:
    has_gains = objective.params.booster != "gblinear"
    if not (has_gains and objective.gains_follow_labels) or _lacks_labels(task):
        return GainScale.plain(n_outputs)
    deviations = np.array([_deviation(label, task) for label in task.label_columns])
    _warn_of_extreme_labels(deviations, task)
    if len(deviations) != n_outputs:
        return GainScale.of(np.full(n_outputs, deviations.max()))
    factors = np.ones(n_outputs)
    for output in np.flatnonzero(deviations < SMALL_DEVIATION if objective.label_power else ()):
        factors[output] = _pair_factor(task.label_columns[output], objective.label_power, task)
    if (factors == 1).all():
        return GainScale.of(deviations)
    # The factors already put the outputs on one scale, so a vector tree needs no others.
    return replace(GainScale.of(deviations), factors=np.ones(n_outputs), pair_factors=factors)


def _pair_factor(label: Doubles, power: float, task: Task) -> float:
    """Return the factor that gives small labels the hessians of labels with a mean of 1.

    Else `min_child_weight` and `lambda` would outweigh all hessians. Rare counts, and rates whose
    weights are exposures, also have a small mean. But their unit is real, so they are left alone.
    """
    weighted = label if task.weight is None else label * task.weight
    if task.anywhere((weighted >= _LEAST_COUNT).any()):
        return 1.0
    mean = task.total(weighted) / task.total_weight
    return float(exp(-power * log(np.array([mean])))[0]) if _LEAST_SUM < mean < 1 else 1.0


def refuse_huge_input(objective: Objective, task: Task) -> None:
    """Judge the labels and weights by their gradients at a margin of 0.

    The first round's gradients would not do: a huge label pulls the intercept up, so all are large.
    """
    largest = [
        float(max(values.max(initial=1), -values.min(initial=0)))
        for values in (task.meta.label, task.meta.weight)
        if values is not None
    ]
    if task.anywhere(np.prod(largest) >= _HUGE):
        with np.errstate(over="ignore"):  # The first round names the row of an infinity.
            refuse_huge_row(objective.pairs_at_zero(task), task.collective)


def refuse_huge_pairs(pairs: Held, processor: Processor, collective: Collective) -> None:
    """Call `refuse_huge_row`, but leave the pairs on their device if none is huge."""
    largest_bits = processor.magnitudes(pairs)[:, 0].max(initial=0)
    if collective.allreduce(np.array([largest_bits]), "max")[0] >= np.float32(_HUGE).view(np.int32):
        refuse_huge_row(np.asarray(pairs), collective)


def refuse_huge_row(pairs: Floats, collective: Collective) -> None:
    """Refuse a huge gradient or hessian beside which no scale can hold most of the other rows."""
    peak = np.fmax(np.fmax.reduce(pairs, None, initial=0), -np.fmin.reduce(pairs, None, initial=0))
    if collective.allreduce(np.array([peak]), "max")[0] < _HUGE:
        return
    counts = np.concatenate(collective.allgather(np.array([pairs.shape[1]])))
    for plane, half in np.ndindex(len(pairs), 2):
        sizes = np.abs(pairs[plane, :, half], dtype=np.float64)
        largest = collective.allreduce(np.array([sizes.max(initial=0)]), "max")[0]
        if not _HUGE <= largest < np.inf:
            continue
        scale = finest_scale(sizes, float(scale_for(largest, counts.sum())), collective)
        is_lost = (sizes > 0) & (sizes * scale < _FEWEST_STEPS)
        n_lost, n_nonzero = collective.allreduce(np.array([is_lost.sum(), (sizes > 0).sum()]))
        if 2 * n_lost > n_nonzero:
            rows = counts[: collective.rank].sum() + np.flatnonzero(sizes == largest)
            row = np.concatenate(collective.allgather(rows[:1]))[0]
            output = f" for output {plane}" if len(pairs) > 1 else ""
            raise GlassboostError(
                f"The {('gradient', 'hessian')[half]} of row {row}{output} is {largest:.3g} in "
                f"size, which is so large that {n_lost:,} other rows would be lost in the sums. "
                "Check that row's label, weight and base_margin: correct it, drop it, or put the "
                "labels on a log scale."
            )


def _warn_of_extreme_labels(deviations: Doubles, task: Task) -> None:
    for deviation in deviations[deviations > 0].tolist():
        is_tiny = deviation < _LEAST_SUM
        if is_tiny or deviation * task.total_weight / 2 > GREATEST_SUM:
            warn(
                "label-scale",
                f"The trees will be poor: the labels vary by {deviation:.3g}, so the gains of "
                f"splits are too {'small' if is_tiny else 'large'} for float32. Divide the labels "
                f"by {deviation:.0e}, and multiply the predictions by it.",
            )
            return


def _lacks_labels(task: Task) -> bool:
    """A custom objective needs none."""
    return task.anywhere(task.meta.label is None and task.n_rows)


def _deviation(label: Doubles, task: Task) -> float:
    counted = (label if task.weight is None else label[task.weight > 0]).astype(np.float64)
    count = max(1, int(task.collective.allreduce(np.array([len(counted)]))[0]))
    counted -= task.total(counted) / count
    return float(np.sqrt(task.total(np.square(counted, out=counted)) / count))
