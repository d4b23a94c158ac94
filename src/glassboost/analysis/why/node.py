"""Why a node split as it did, or did not split."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassboost import events
from glassboost.analysis import text
from glassboost.analysis.classes import class_of_tree
from glassboost.analysis.result import WordedResult
from glassboost.analysis.text import amount, splits_on_missing
from glassboost.analysis.view import Node, RunView
from glassboost.analysis.view.caveats import caveats
from glassboost.analysis.view.mismatch import has_unverified_gradients
from glassboost.analysis.view.training_data import how_to_get_data, with_training_data
from glassboost.analysis.why.dropout import dropout_notes
from glassboost.analysis.why.indices import checked_index
from glassboost.analysis.why.splits import Split, footnote
from glassboost.foundation.arrays import Records
from glassboost.foundation.errors import GlassboostError, counted, listing

_MOST_RUNNERS_UP = 7
_MOST_CATEGORIES = 40


@dataclass(frozen=True, repr=False)
class NodeAnswer(WordedResult):
    """`grad`, `hess` and `leaf_value` are lists in a tree with vector leaves.

    path : what is true of the node's rows
    split : the split that won; None at a leaf
    refused : a leaf's best split, if it has one and that is known
    runners_up : the best splits of other features, by gain
    admitted_at : a value of the parameter named in `stop_reason` that lets growth go on
    class_name : the class that the tree adds to, where each class has its own trees
    """

    iteration: int
    tree: int
    node: int
    depth: int
    path: list[str]
    n_rows: int
    grad: Any
    hess: Any
    children: tuple[int, int] | None
    leaf_value: Any
    split: Split | None
    refused: Split | None
    runners_up: list[Split]
    stop_reason: str
    admitted_at: float | None
    notes: list[str]
    class_name: str | None

    def __str__(self) -> str:
        heading = [
            f"{text.tree_title(self.iteration, self.tree, self.class_name)}, node {self.node}: "
            f"a {'split' if self.split else 'leaf'} at depth {self.depth} "
            f"with {counted(self.n_rows, 'row')}.",
            *(f"  {'and' if at else 'where':>5} {test}" for at, test in enumerate(self.path)),
            f"Gradient sum {amount(self.grad)}, hessian sum {amount(self.hess)}.",
        ]
        verdict = self._leaf_lines()
        if self.split and self.children:
            verdict = self._split_lines(self.split, *self.children)
        table = self._candidate_table()
        return self._wording(text.paragraphs(heading, verdict, table, notes=self.notes))

    __repr__ = __str__

    def _split_lines(self, split: Split, left: int, right: int) -> Iterator[str]:
        gain = amount(split.gain)
        default, other = (left, right) if split.default_left else (right, left)
        if splits_on_missing(split.threshold):
            yield f"The split that won asks whether {split.feature} is missing, and gains {gain}."
            yield f"Missing values go to node {default}, and all other values to node {other}."
        else:
            yield f"The split that won is {split}, with a gain of {gain}."
            if split.categories:
                names = listing(split.categories, _MOST_CATEGORIES, last=" or ")
                rule = f"Rows where {split.feature} is {names} go right, to node {right}."
                yield f"{rule} Other values go left, to node {left}."
            else:
                rule = f"Rows where {split} go left, to node {left}."
                yield f"{rule} Other values go right, to node {right}."
            yield f"Missing values go to node {default}."
        rival = next((other for other in self.runners_up if not other.rejected_by), None)
        if rival is None:
            yield "The trace has no runner-up that was allowed."
        elif split.is_rank and not abs(rival.margin) > 0:  # Gains are rounded, or withheld.
            yield f"The runner-up is {rival.feature}."
        elif rival.margin == 0:
            yield f"The runner-up, {rival.feature}, has the same gain. The earlier column wins."
        elif rival.margin < 0:
            yield f"{rival.feature} would have gained {amount(-rival.margin)} more{rival.caveat}."
        else:
            margin = f"{_margin(rival)}{rival.caveat}"
            yield f"The runner-up, {rival.feature}, lost by a margin of {margin}."

    def _leaf_lines(self) -> Iterator[str]:
        reason = self.stop_reason
        yield f"Its value is {amount(self.leaf_value)}."
        if reason in text.STOP_REASONS:
            yield f"Growth stopped by {reason}: {text.STOP_REASONS[reason]}."
        else:
            yield "Why growth stopped is not known."
        best = self.refused
        if best and best.gain > 0:
            gain = f"{amount(best.gain)}{best.caveat}"
            yield f"The best refused split is {best}, with a gain of {gain}."
        if reason == "max_depth" and best and best.rejected_by:
            yield f"Raising max_depth alone would not split it: {best.rejected_by} also refuses."
        elif self.admitted_at is not None:
            effect = "let growth go on" if best else "let it be evaluated"
            yield f"{reason}={self.admitted_at:g} would {effect}."

    def _candidate_table(self) -> list[str]:
        best = self.split or self.refused
        if best is None or not self.runners_up:
            return []
        rows = [
            [
                split.cell,
                amount(split.gain),
                "" if split is best else _margin(split),
                f"{amount(split.left_hess)} | {amount(split.right_hess)}",
                self._verdict(split),
            ]
            for split in (best, *self.runners_up)
        ]
        header = ["Candidate", "gain", "margin", "hessian left | right", "verdict"]
        return text.table(header, rows, "<>>><") + footnote([best, *self.runners_up])

    def _verdict(self, split: Split) -> str:
        if split is self.split:
            return "won"
        return split.rejected_by or ("lost" if self.split else "")


def _margin(split: Split) -> str:
    if np.isnan(split.margin):
        return ""
    if split.margin < 0:
        return f"{amount(-split.margin)} ahead"
    best = split.gain + split.margin
    return amount(split.margin) + (f" ({split.margin / best:.1%})" if best > 0 else "")


def explain_node(run: RunView, iteration: int, tree: int, node: int) -> NodeAnswer:
    trace, notes = run.trace, [*caveats(run), *dropout_notes(run, iteration, tree)]
    nodes = trace.get("tree", iteration, tree)
    node = checked_index(node, range(len(nodes)), "node", f"Tree {tree} of round {iteration}")
    record = best = nodes[node]
    is_split, reason = record["left"] >= 0, str(record["stop_reason"])
    verdict = reason
    if has_unverified_gradients(run, iteration):
        candidates = np.zeros(0, events.CANDIDATE)
    elif reason == "max_depth" and record["feature"] < 0:
        best, candidates = _evaluated_on_demand(run, iteration, tree, nodes, node, notes)
        verdict = "" if best["stop_reason"] == "max_depth" else str(best["stop_reason"])
    else:
        candidates = _candidates(run, iteration, tree, node)

    def split_of(found: Any, rejected_by: str, winner: Any = None) -> Split:
        split = Split.of(found, trace, rejected_by, winner)
        return split.marked(run, iteration, tree, found["feature"])

    first = split_of(best, verdict) if best["feature"] >= 0 else None
    others = candidates[candidates["feature"] != best["feature"]]
    others = others[(others["left_hess"] != 0) | (others["right_hess"] != 0)]
    others = others[~(others["gain"] <= 0) | (best["gain"] <= 0)]
    others = others[np.argsort(-others["gain"], kind="stable")[:_MOST_RUNNERS_UP]]
    return NodeAnswer(
        iteration,
        tree,
        node,
        int(record["depth"]),
        list(Node(run.trees(iteration)[tree], node).path),
        int(record["n_rows"]),
        record["grad"].tolist(),
        record["hess"].tolist(),
        (int(record["left"]), int(record["right"])) if is_split else None,
        None if is_split else record["leaf_value"].tolist(),
        first if is_split else None,
        None if is_split else first,
        [split_of(other, other["rejected_by"], best) for other in others],
        reason,
        text.admitting_value(reason, record["admitted_at"]),
        notes,
        class_of_tree(trace, tree),
        _wording=run.wording,
    )


def _candidates(run: RunView, iteration: int, tree: int, node: int) -> Records:
    """Return every feature's candidate if the trace can give them, or else the best few."""
    try:
        return run.trace.get("split_candidates", iteration, tree, node)
    except GlassboostError:
        if not len(run.trace.candidates):
            return np.zeros(0, events.CANDIDATE)
        ranked = run.trace.get("best_candidates", iteration, tree)
        return ranked[ranked["node"] == node]


def _evaluated_on_demand(
    run: RunView, iteration: int, tree: int, nodes: Records, node: int, notes: list[str]
) -> tuple[Any, Records]:
    trace = with_training_data(run)
    if trace is None:
        notes.append(
            f"Training does not evaluate a leaf at max_depth. To do so now, {how_to_get_data(run)}."
        )
        return nodes[node], np.zeros(0, events.CANDIDATE)
    from glassboost.analysis.why.deeper import evaluate_leaf

    try:
        record, candidates = evaluate_leaf(trace, iteration, tree, nodes, node)
    except GlassboostError as error:
        notes.append(f"The leaf could not be evaluated. {error}")
        return nodes[node], np.zeros(0, events.CANDIDATE)
    notes.append("Training does not evaluate a leaf at max_depth. This one was evaluated just now.")
    if record["feature"] < 0:
        notes.append("No allowed feature separates its rows, so more depth would not split it.")
    most_leaves = trace.resolved_params(iteration).max_leaves
    if most_leaves and np.count_nonzero(nodes["left"] < 0) >= most_leaves:
        notes.append(f"The tree has also reached max_leaves={most_leaves}.")
    return record, candidates
