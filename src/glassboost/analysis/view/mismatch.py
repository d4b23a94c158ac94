"""A replay whose data does not give the model's numbers, and what can still be read from it."""

import copy

import numpy as np
import pyarrow as pa

from glassboost.analysis.view.run import RunView, numbers
from glassboost.foundation.arrays import Array, Bools
from glassboost.trace.reader import Trace

# The shape of a tree shows these. The other stop reasons come from a search on the gradients.
STRUCTURAL_STOPS = ("", "max_depth", "max_leaves")
_SUMS = ("grad", "hess", "weight", "gain", "left_hess", "right_hess")


def is_mismatch(run: RunView) -> bool:
    """Whether the data contradicts the model, as opposed to leaving it unconfirmed."""
    record = run.replay
    if record is None or record.first_disagreement is None or not run.is_unknown("gradient"):
        return False
    if record.unverifiable:
        return False
    if record.drops_trees and not record.drops and not record.slip:  # Only round 0 can agree.
        return not record.is_confirmed(0) and run.params()["subsample"] == 1
    return True


def mismatch_note(run: RunView) -> str:
    """Say that the data does not fit, and why if that is known. It is "" if the data fits."""
    if run.replay is None or not is_mismatch(run):
        return ""
    why = run.replay.slip or (
        "It was trained on other rows, labels or weights, or by gradients that glassboost does "
        "not compute, such as a custom objective's."
    )
    return f"The data does not fit this model: it does not give the numbers that it stores. {why}"


def has_unverified_gradients(run: RunView, iteration: int) -> bool:
    """Whether nothing may be concluded from the round's recomputed gradients."""
    if run.replay is None or not run.is_unknown("gradient"):
        return False
    return is_mismatch(run) or not run.is_confirmed(iteration)


def without_unverified(trace: Trace) -> Trace:
    """Return the trace without what it computed from gradients that were not verified.

    Such rounds have no candidates, and no summaries of gradients. Their nodes have the gains and
    hessian sums that the model stores, or else NaN.
    """
    run = RunView(trace)
    rounds = [at for at in run.iterations if has_unverified_gradients(run, at)]
    if not rounds:
        return trace

    def is_unverified(name: str) -> Bools:
        return np.isin(numbers(trace.table(name)["iteration"]), rounds)

    summaries = trace.table("summaries")
    is_derivative = np.isin(summaries["quantity"].to_numpy(), ("gradient", "hessian"))
    tables = {
        "nodes": _stored_nodes(run, is_unverified("nodes")),
        "candidates": trace.candidates.filter(~is_unverified("candidates")),
        "summaries": summaries.filter(~(is_unverified("summaries") & is_derivative)),
    }
    view = copy.copy(trace)
    view._tables = trace._tables | tables
    return view


def _stored_nodes(run: RunView, is_unverified: Bools) -> pa.Table:
    nodes = run.trace.nodes
    left, stops = nodes["left"].to_numpy(), nodes["stop_reason"].to_numpy()
    is_split, stored = left >= 0, _stored_numbers(run)
    if "hess" in stored:
        child = np.where(is_split, np.arange(len(left)) - nodes["node"].to_numpy() + left, -1)
        for name, offset in (("left_hess", 0), ("right_hess", 1)):
            stored[name] = np.where(is_split, stored["hess"][child + offset], np.nan)
    if "gain" in stored:
        stored["gain"] = np.where(is_split, stored["gain"], np.nan)
    is_searched = is_unverified & ~np.isin(stops, STRUCTURAL_STOPS)
    changed = {
        "stop_reason": np.where(is_searched, "unknown", stops),
        "admitted_at": np.where(is_searched, np.nan, nodes["admitted_at"].to_numpy()),
        "feature": np.where(is_unverified & ~is_split, -1, nodes["feature"].to_numpy()),
    }
    for name in _SUMS:
        if pa.types.is_list(nodes[name].type):  # A model does not store these for each output.
            pairs = zip(nodes[name].to_pylist(), is_unverified, strict=True)
            cells = [[np.nan] * len(cell) if is_blank else cell for cell, is_blank in pairs]
            changed[name] = np.array(cells)
        else:
            own = nodes[name].to_numpy()
            changed[name] = np.where(is_unverified, stored.get(name, np.nan), own)
    for name, values in changed.items():
        column = pa.array(values.tolist(), nodes[name].type)
        nodes = nodes.set_column(nodes.column_names.index(name), name, column)
    return nodes


def _stored_numbers(run: RunView) -> dict[str, Array]:
    """Return the model's gains and covers in the order of the `nodes` table, if it has them."""
    if run.is_redacted or not run.trace.complete:
        return {}
    model = run.trace.model
    trees = [model.trees[at] for at in model.tree_range(run.iterations.start, run.iterations.stop)]
    return {
        column: np.concatenate([getattr(tree, field) for tree in trees])
        for column, field in (("gain", "gain"), ("hess", "cover"))
        if run.stores(field)
    }
