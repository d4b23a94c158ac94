"""The stages `booster` and `coefficients`: all that follows the input if a run is linear."""

from dataclasses import replace

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.gradients import compare_formulas, compare_gradients
from glassboost.analysis.diff.intercepts import compare_intercepts
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.wording import in_each, paragraph
from glassboost.analysis.view import RunView
from glassboost.trace.linear import weights_after

EQUAL_IN_EVERY_ROUND = ("input", "intercept", "gradients", "weights")
# A bias's step depends only on these. They and the penalties affect every other weight.
_OF_A_BIAS = ("eta", "tolerance")
_OF_A_WEIGHT = (*_OF_A_BIAS, "reg_lambda", "reg_alpha", "feature_selector", "top_k", "seed")


def compare_linear(a: RunView, b: RunView) -> list[Divergence]:
    if a.is_linear != b.is_linear:
        linear, other = (a, b) if a.is_linear else (b, a)
        cause = (
            f"In B, booster is {b.params()['booster']}, not {a.params()['booster']}. "
            f"{linear.name} fits one weight for each feature, and {other.name} grows trees, so "
            "their rounds cannot be compared."
        )
        return [Divergence("booster", cause=cause, parameters=("booster",), verified=("input",))]
    if intercept := compare_intercepts(a, b):
        return [each for each in (intercept, compare_formulas(a, b)) if each]
    found = _first_in_rounds(a, b)
    return [found] if found else []


def _first_in_rounds(a: RunView, b: RunView) -> Divergence | None:
    start = max(a.iterations.start, b.iterations.start)
    stop = min(a.iterations.stop, b.iterations.stop)
    if start > stop:
        return _without_common_round(a, b)
    if start and not a.is_redacted and (found := _compare_weights(a, b, start - 1)):
        resumed = a if a.iterations.start == start else b
        why = (
            f"{resumed.name} resumed at round {start}, so these weights come from the model that "
            "it was given, whose training is not in the trace."
        )
        return replace(found, cause=paragraph(found.cause, why), verified=("input", "intercept"))
    # A round that failed may have recorded its gradients, and they may be why it failed.
    for iteration in range(start, stop + 1):
        if found := compare_gradients(RoundPair(a, b, iteration)):
            return (
                replace(found, verified=("input", "intercept")) if found.stage != "input" else found
            )
        compare = _compare_digests if a.is_redacted else _compare_weights
        if iteration < stop and (found := compare(a, b, iteration)):
            return _with_cause(found, Changes(a, b, iteration), a.is_redacted)
    return None


def _without_common_round(a: RunView, b: RunView) -> Divergence:
    early, late = sorted((a, b), key=lambda run: run.iterations.stop)
    cause = (
        f"{early.name} ends before round {early.iterations.stop}, and {late.name} resumed at round "
        f"{late.iterations.start}. A linear model keeps no earlier weights, so no round can be "
        "compared."
    )
    return Divergence("length", early.iterations.stop, cause=cause, verified=("input", "intercept"))


def _compare_weights(a: RunView, b: RunView, iteration: int) -> Divergence | None:
    x, y = (weights_after(run.trace, iteration + 1).values for run in (a, b))
    differs = x != y
    if not differs.any():
        return None
    # A round moves the biases first. With the selector "cyclic", the features then go in order.
    place, output = np.argwhere(np.roll(differs, 1, axis=0))[0].tolist()
    name = a.schema.name(place - 1) if place else None
    which = f" for output {output}" if x.shape[1] > 1 else ""
    cause = (
        f"The {f'weight of {name}' if name else 'bias'}{which} is "
        f"{in_each(x[place - 1, output].item(), y[place - 1, output].item())}. "
        f"In all, {differs.sum():,} of the {differs.size:,} weights and biases differ."
    )
    return Divergence("coefficients", iteration, feature=name, cause=cause)


def _compare_digests(a: RunView, b: RunView, iteration: int) -> Divergence | None:
    x, y = (run.in_round("coefficient_digests", iteration)["digest"].to_pylist() for run in (a, b))
    if x == y:
        return None
    cause = "The weights differ. A private trace has only their digests, and cannot say which."
    return Divergence("coefficients", iteration, cause=cause)


def _with_cause(found: Divergence, changes: Changes, is_redacted: bool) -> Divergence:
    is_bias = found.feature is None and not is_redacted
    blamed = changes.among(_OF_A_BIAS if is_bias else _OF_A_WEIGHT)
    # A run that has met its tolerance skips whole rounds, but never its first.
    if found.iteration == 0:
        blamed = tuple(name for name in blamed if name != "tolerance")
    return replace(
        found,
        cause=paragraph(found.cause, changes.explain(blamed)),
        parameters=blamed,
        verified=EQUAL_IN_EVERY_ROUND[:-1],
    )
