"""What a tree looks like, and which rows it helped and hurt."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from glassboost.analysis import text
from glassboost.analysis.classes import class_names, class_of, class_of_tree, label_of
from glassboost.analysis.result import WordedResult
from glassboost.analysis.text import amount
from glassboost.analysis.view import RunView
from glassboost.analysis.view.caveats import caveats
from glassboost.analysis.view.training_data import (
    how_to_get_data,
    row_order_caveats,
    with_training_data,
)
from glassboost.analysis.why.dropout import dropout_notes
from glassboost.analysis.why.splits import Split
from glassboost.foundation.arrays import Records
from glassboost.foundation.errors import counted

if TYPE_CHECKING:
    from glassboost.trace.reader import Trace

_N_SPLITS = 5
_N_ROWS = 5


@dataclass(frozen=True)
class RowChange:
    row: int
    label: Any
    leaf: int
    leaf_value: Any
    loss_before: float
    loss_after: float
    class_name: str | None


@dataclass(frozen=True)
class Effect:
    """What adding one tree, after the earlier ones of its round, did to the training rows."""

    loss_before: float
    loss_after: float
    n_helped: int
    n_hurt: int
    helped: list[RowChange]
    hurt: list[RowChange]


@dataclass(frozen=True, repr=False)
class TreeAnswer(WordedResult):
    """`best_splits` is by node, from the highest gain down. `effect` needs the training data."""

    iteration: int
    tree: int
    n_rows: int
    n_leaves: int
    depth: int
    total_gain: float
    best_splits: dict[int, Split]
    stop_reasons: dict[str, int]
    effect: Effect | None
    notes: list[str]
    class_name: str | None

    def __str__(self) -> str:
        heading = (
            f"{text.tree_title(self.iteration, self.tree, self.class_name)}: "
            f"{counted(self.n_leaves, 'leaf', 'leaves')}, depth {self.depth}, "
            f"{counted(self.n_rows, 'row')}, total gain {amount(self.total_gain)}."
        )
        splits = [[split, node, amount(split.gain)] for node, split in self.best_splits.items()]
        word = self._wording
        stops = [
            [word(reason or "unknown"), f"{count:,}", word(text.STOP_REASONS.get(reason, ""))]
            for reason, count in self.stop_reasons.items()
        ]
        return text.paragraphs(
            [heading],
            text.table(["Best splits", "node", "gain"], splits, "<>>"),
            text.table(["Growth stopped by", "leaves", ""], stops, "<><"),
            *(_effect_lines(self.effect) if self.effect else ()),
            notes=self.notes,
        )

    __repr__ = __str__


def _effect_lines(effect: Effect) -> Iterator[list[str]]:
    yield [
        f"It changed the mean training loss from {amount(effect.loss_before)} to "
        f"{amount(effect.loss_after)}: it helped {counted(effect.n_helped, 'row')} "
        f"and hurt {effect.n_hurt:,}."
    ]
    for title, changes in (("Helped most", effect.helped), ("Hurt most", effect.hurt)):
        rows = [
            [
                f"row {change.row}",
                change.class_name or amount(change.label),
                change.leaf,
                amount(change.leaf_value, 4, signed=True),
                amount(change.loss_before),
                amount(change.loss_after),
            ]
            for change in changes
        ]
        header = [title, "label", "leaf", "value", "loss before", "after"]
        yield text.table(header, rows, "<>>>>>")


def explain_tree(run: RunView, iteration: int, tree: int) -> TreeAnswer:
    trace, notes = run.trace, [*caveats(run), *dropout_notes(run, iteration, tree)]
    nodes = trace.get("tree", iteration, tree)
    splits, leaves = nodes[nodes["left"] >= 0], nodes[nodes["left"] < 0]
    best = splits[np.argsort(-splits["gain"], kind="stable")[:_N_SPLITS]]
    effect = None
    if trace.has_custom_objective:
        notes.append("A custom objective gives no loss, so no row counts as helped or hurt.")
    elif (with_data := with_training_data(run)) is None:
        notes.append(f"To see the rows that it helped and hurt most, {how_to_get_data(run)}.")
    else:
        effect = _effect(with_data, iteration, tree, nodes)
        notes += row_order_caveats(run)
    return TreeAnswer(
        iteration,
        tree,
        int(nodes["n_rows"][0]),
        len(leaves),
        int(nodes["depth"].max()),
        float(np.nansum(splits["gain"], dtype=np.float64)),
        {int(record["node"]): Split.of(record, trace) for record in best},
        dict(Counter(leaves["stop_reason"].tolist()).most_common()),
        effect,
        notes,
        class_of_tree(trace, tree),
        _wording=run.wording,
    )


def _effect(trace: "Trace", iteration: int, tree: int, nodes: Records) -> Effect:
    from glassboost.foundation.threads import thread_count
    from glassboost.objectives import Task, make_objective
    from glassboost.trace.dropout import model_after
    from glassboost.training.margins import add_trees, starting_margin

    assert trace.data is not None
    position = trace.get("position", iteration, tree)
    model, n_threads = trace.model, thread_count(None)
    objective = make_objective(trace.resolved_params(iteration))
    task = Task(trace.data.meta, n_threads)
    first = model.iteration_indptr[iteration]
    margin = trace.get("prediction", iteration).copy()
    if "dropout" in trace.stored_keywords:  # Use the weights that this round gave.
        model = model_after(trace, iteration + 1)
        margin = starting_margin(model, objective, trace.data.meta)
        add_trees(model, trace.data, margin, range(first), n_threads)
    add_trees(model, trace.data, margin, range(first, first + tree), n_threads)
    before = objective.loss(margin, task)
    add_trees(model, trace.data, margin, range(first + tree, first + tree + 1), n_threads)
    after, classes = objective.loss(margin, task), class_names(trace)

    def changes(size: Any) -> list[RowChange]:
        rows = np.argsort(-size, kind="stable")[:_N_ROWS]
        return [
            RowChange(
                row,
                label_of(task.meta, row),
                int(position[row]),
                nodes["leaf_value"][position[row]].tolist(),
                float(before[row]),
                float(after[row]),
                class_of(label_of(task.meta, row), classes),
            )
            for row in rows[size[rows] > 0].tolist()
        ]

    fall = before - after
    return Effect(
        float(before.sum() / task.total_weight),
        float(after.sum() / task.total_weight),
        int(np.count_nonzero(fall > 0)),
        int(np.count_nonzero(fall < 0)),
        changes(fall),
        changes(-fall),
    )
