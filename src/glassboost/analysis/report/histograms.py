"""Nodes' histograms and gain curves, for as many rounds as fit."""

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from glassboost.analysis.report.packing import pack, rounded
from glassboost.analysis.text import category_name, exact
from glassboost.analysis.view import RunView
from glassboost.analysis.view.mismatch import has_unverified_gradients
from glassboost.analysis.view.training_data import how_to_get_data
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Doubles
from glassboost.foundation.errors import GlassboostError, counted, listing
from glassboost.trace.reader import Trace
from glassboost.trace.tree_cuts import cuts_of_tree

if TYPE_CHECKING:
    from glassboost.grow.cpu.gain_curve import GainCurve

# Recomputing a round costs as much as training it, and is repeated for every few histograms.
_RECOMPUTED_ROWS = 2_000_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 30
_MOST_CELLS_PER_ROUND = 50_000_000
_MOST_BINS = 2048
_BYTES_PER_BIN = 12


def packed_histograms(
    run: RunView, rounds: Sequence[int], n_asked: int, budget: int, omissions: list[str]
) -> dict[str, str]:
    """Return about `budget` bytes, by "round/tree". `rounds` come in their order of interest."""
    trace = run.trace
    if trace.is_redacted:
        omissions.append("The report of a private trace has no histograms: a bin may hold one row.")
        return {}
    if trace.has_reduced_gradient:
        omissions.append("The report has no histograms of a reduced gradient.")
        return {}
    if run.has_updated_trees:
        omissions.append("The report has no histograms of refreshed or pruned trees.")
        return {}
    if any(has_unverified_gradients(run, iteration) for iteration in rounds):
        omissions.append("The report has no histograms, as the gradients were not verified.")
        return {}
    stored = set(trace.select("array_index", keyword="histogram")["iteration"].to_pylist())
    if not stored and trace.data is None:
        if rounds:
            omissions.append(
                f"This trace stores no histograms. To recompute some, {how_to_get_data(run)}."
            )
        return {}
    n_rows = run.n_rows * trace.model.n_outputs
    affordable = max(n_asked, min(max(_RECOMPUTED_ROWS // n_rows, _FEWEST_ROUNDS), _MOST_ROUNDS))
    recomputed = rounds[:affordable] if trace.data is not None else ()
    room = budget // max(n_asked, _FEWEST_ROUNDS)
    packed: dict[str, str] = {}
    whole = []
    for iteration in (each for each in rounds if each in stored or each in recomputed):
        if budget < room // 4:
            break
        try:
            trees, is_whole = _of_round(trace, iteration, min(room, budget), iteration in stored)
        except GlassboostError as error:
            omissions.append(f"Round {iteration} has no histograms. {error}")
            break
        packed |= trees
        budget -= sum(map(len, trees.values()))
        whole.append(is_whole)
    if packed and not (len(whole) == len(rounds) and all(whole)):
        held = sorted({int(key.partition("/")[0]) for key in packed})
        omissions.append(
            f"Histograms are shown for {'the' if all(whole) else 'the first'} nodes of "
            f"{counted(len(held), 'round')}: {listing(held, quote=str)}. "
            "Ask for others with --round, or rounds=."
        )
    return packed


def _of_round(
    trace: Trace, iteration: int, room: int, is_stored: bool
) -> tuple[dict[str, str], bool]:
    """Return a round's packed trees, and whether all of its evaluated nodes are in them."""
    from glassboost.analysis.report.gains import curve_at  # It imports Numba, which is slow.

    cuts, params = trace.cuts, trace.resolved_params(iteration)
    run = RunView(trace)
    min_rows = run.library_params.get(run.vocabulary.name("min_data_in_leaf"), 0)
    candidates = trace.select("candidates", iteration=iteration)
    features: dict[tuple[int, int], list[int]] = {}
    for row in candidates.select(["tree", "node", "feature"]).to_pylist():
        features.setdefault((row["tree"], row["node"]), []).append(row["feature"])
    n_affordable = len(features) if is_stored else _MOST_CELLS_PER_ROUND // max(len(cuts.values), 1)
    if features and not n_affordable:
        raise GlassboostError(f"With {len(cuts.values):,} bins they are too large to recompute.")

    nodes_of = cache(partial(trace.get, "tree", iteration))
    trees: dict[int, dict[str, Any]] = {}
    # Take the top nodes of every tree before the deep nodes of any.
    for tree, node in sorted(features, key=lambda place: place[::-1])[:n_affordable]:
        if room <= 0:
            break
        histogram = trace.get("histogram", iteration, tree, node)
        content = trees.setdefault(tree, {"nodes": {}, "labels": {}})
        content["nodes"][node] = []
        for column in features[tree, node]:
            bins = histogram[cuts.offsets[column] : cuts.offsets[column + 1]]
            if len(bins) <= _MOST_BINS and bins.any():
                curve = curve_at(nodes_of(tree), node, column, bins, cuts, params, min_rows)
                content["nodes"][node].append(_chart(trace, column, bins, curve))
                content["labels"].setdefault(column, None)
                room -= _BYTES_PER_BIN * len(content["nodes"][node][-1]["bins"])
    for tree, content in trees.items():
        own = cuts_of_tree(trace, iteration, tree)
        content["labels"] = {column: _labels(trace, own, column) for column in content["labels"]}
    is_whole = sum(len(content["nodes"]) for content in trees.values()) == len(features)
    return {f"{iteration}/{tree}": pack(content) for tree, content in trees.items()}, is_whole


def _chart(trace: Trace, column: int, bins: Doubles, curve: "GainCurve") -> dict[str, Any]:
    """Describe the bins that hold rows. Of a vector tree, show the output with most gradient."""
    is_categorical = bool(trace.cuts.is_categorical[column])
    held = np.flatnonzero(bins[curve.order].any(axis=(1, 2)))
    gains, allowed = curve.gains[held], curve.allowed[held]
    if not curve.one_hot:  # Splits at the empty bins after a bin are the same, and may be allowed.
        admitted = np.fmax.reduceat(np.where(curve.allowed, curve.gains, np.nan), held)
        allowed = np.isfinite(admitted)
        gains = np.where(allowed, admitted, gains)
    contends = allowed if allowed.any() else np.isfinite(gains)
    output = int(np.abs(bins[:, :, 0]).sum(axis=0).argmax())
    shown = bins[curve.order[held], output]
    return {
        "column": column,
        "feature": trace.schema.name(column),
        "kind": "one-hot" if curve.one_hot else "sorted" if is_categorical else "numeric",
        "output": output if bins.shape[1] > 1 else None,
        "bins": curve.order[held].tolist(),
        "grad": rounded(shown[:, 0], 3),
        "hess": rounded(shown[:, 1], 3),
        "gain": rounded(gains),
        "refused": np.flatnonzero(~allowed & np.isfinite(gains)).tolist(),
        "best": int(np.where(contends, gains, -np.inf).argmax()),
    }


def _labels(trace: Trace, cuts: Cuts, column: int) -> list[str]:
    values = cuts.values[cuts.offsets[column] : cuts.offsets[column + 1]]
    if cuts.is_categorical[column]:
        return [category_name(trace.schema, column, code) for code in range(len(values))]
    # The last cut is no threshold: it only lies above every value.
    last = f">= {exact(values[-2])}" if len(values) > 1 else "present"
    return [*(f"< {exact(value)}" for value in values[:-1]), last]
