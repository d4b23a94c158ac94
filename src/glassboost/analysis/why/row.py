"""How one training row's prediction and loss came about."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from glassboost.analysis import text
from glassboost.analysis.classes import class_names, class_of, label_of
from glassboost.analysis.result import Result
from glassboost.analysis.text import amount, exact
from glassboost.analysis.view import RunView
from glassboost.analysis.view.caveats import caveats
from glassboost.analysis.view.training_data import (
    how_to_get_data,
    row_order_caveats,
    with_training_data,
)
from glassboost.analysis.why.indices import checked_index
from glassboost.analysis.why.linear import margins_by_round
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Doubles, Floats, Ints
from glassboost.foundation.errors import GlassboostError, counted, listing
from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix
    from glassboost.model.ensemble import Model
    from glassboost.objectives import Objective

_N_TREES = 5
_N_SHOWN_ROUNDS = 8
_N_SHOWN_FEATURES = 10


@dataclass(frozen=True)
class TreeChange:
    iteration: int
    tree: int
    leaf: int
    leaf_value: Any
    loss_change: float


@dataclass(frozen=True)
class Contribution:
    """A feature's SHAP value: a list where the model has several outputs."""

    feature: str
    value: float | str | None
    contribution: Any


@dataclass(frozen=True, repr=False)
class RowAnswer(Result):
    """`bias` and the contributions, which come largest first, add up to `margin`.

    losses : the weighted loss that each round starts from, and last the final one
    classes : their names in code order, if the model knows them. `label` is the code.
    """

    row: int
    label: Any
    prediction: Any
    margin: Any
    losses: list[float]
    helped: list[TreeChange]
    hurt: list[TreeChange]
    bias: Any
    contributions: list[Contribution]
    n_rounds: int
    notes: list[str]
    classes: list[str]

    def __str__(self) -> str:
        return text.paragraphs(
            self._heading_lines(),
            self._loss_lines(),
            _tree_lines("Helped most", self.helped),
            _tree_lines("Hurt most", self.hurt),
            self._contribution_lines(),
            notes=self.notes,
        )

    __repr__ = __str__

    def _heading_lines(self) -> Iterator[str]:
        label = "no label"
        if self.label is not None:
            label = f"the label {class_of(self.label, self.classes) or amount(self.label)}"
        prediction = amount(self.prediction)
        if self.margin != self.prediction:
            prediction += f", from a margin of {amount(self.margin)}"
        rounds = counted(self.n_rounds, "round")
        yield f"Row {self.row} has {label}. After {rounds} its prediction is {prediction}."
        if np.size(self.margin) == len(self.classes) > 1:
            likeliest = self.classes[np.argmax(self.margin)]
            order = listing(self.classes, quote=str)
            yield f"The likeliest class is {likeliest}. Lists are in the order {order}."
        elif len(self.classes) == 2:
            yield f"Higher values mean {self.classes[1]}, and lower values {self.classes[0]}."

    def _loss_lines(self) -> Iterator[str]:
        if not self.losses:
            return
        lowest = int(np.argmin(self.losses))
        steps = np.geomspace(1, max(self.n_rounds, 1), _N_SHOWN_ROUNDS).round().astype(int)
        rows = [
            [
                f"after round {step - 1}" if step else "at the start",
                amount(self.losses[step]),
                "its lowest" if step == lowest else "",
            ]
            for step in sorted({0, lowest, *np.minimum(steps, self.n_rounds).tolist()})
        ]
        yield from text.table(["Loss by round", "loss", ""], rows, "<><")

    def _contribution_lines(self) -> list[str]:
        shown, rest = (
            self.contributions[:_N_SHOWN_FEATURES],
            self.contributions[_N_SHOWN_FEATURES:],
        )
        rows = [
            [each.feature, _cell(each.value), amount(each.contribution, 4, signed=True)]
            for each in shown
        ]
        if rest:
            total = np.sum([each.contribution for each in rest], axis=0)
            rows.append([f"({counted(len(rest), 'other')})", "", amount(total, 4, signed=True)])
        rows.append(["(bias)", "", amount(self.bias, 4, signed=True)])
        return text.table(["Feature", "value", "contribution"], rows, "<>>")


def _cell(value: float | str | None) -> str:
    if value is None:
        return "missing"
    return value if isinstance(value, str) else exact(value)


def _tree_lines(title: str, changes: list[TreeChange]) -> list[str]:
    rows = [
        [
            f"round {change.iteration}, tree {change.tree}",
            change.leaf,
            amount(change.leaf_value, 4, signed=True),
            amount(change.loss_change, 4, signed=True),
        ]
        for change in changes
    ]
    return text.table([title, "leaf", "value", "loss change"], rows, "<>>>")


def explain_row(run: RunView, row: int) -> RowAnswer:
    trace, notes = with_training_data(run), caveats(run) + row_order_caveats(run)
    if trace is None or trace.data is None:
        raise GlassboostError(
            f"This trace does not store the rows. To explain one, {how_to_get_data(run)}."
        )
    from glassboost.model.predict import leaf_indices
    from glassboost.objectives import make_objective
    from glassboost.training.prediction import Predictor

    model, data = trace.model, trace.data
    row = checked_index(row, range(data.meta.n_rows), "row", "The training data")
    if not trace.iterations:
        raise GlassboostError("The run has no finished round.")
    objective = make_objective(trace.resolved_params(trace.iterations[0]))
    alone = _only_row(data, model.schema, row)
    leaves = leaf_indices(model, next(alone.blocks()), range(len(model.trees)), 1)[0]
    predictor = Predictor(model, objective, range(model.n_rounds), 1)

    losses = np.zeros(0)
    if trace.has_custom_objective:
        notes.append("A custom objective gives no loss, so no tree counts as helping or hurting.")
    elif run.is_linear and (run.is_resumed or model.n_rounds > trace.iterations.stop):
        notes.append("The trace lacks the weights of some rounds, so there is no loss by round.")
    elif run.is_linear:
        losses = _linear_losses(trace, objective, data, alone, row)
    elif _depends_on_other_rows(objective):
        losses = _losses_among_others(model, objective, data, row)
    else:
        losses = _losses_alone(model, objective, alone, leaves)

    if model.has_weighted_trees:
        notes.append("Each tree counts at dart's final weight for it, also in the loss by round.")

    shares = np.zeros((model.n_outputs, 1), np.float32)
    try:
        shares = predictor.contributions(alone, approximate=False)[0]
    except GlassboostError as error:
        shares += predictor.margin(alone).T
        notes.append(f"There are no contributions. {error}")
    return RowAnswer(
        row,
        label_of(data.meta, row),
        predictor.value(alone).squeeze().tolist(),
        predictor.margin(alone).squeeze().tolist(),
        losses[model.iteration_indptr if len(losses) and model.trees else slice(None)].tolist(),
        _largest_changes(model, leaves, np.diff(losses), sign=-1),
        _largest_changes(model, leaves, np.diff(losses), sign=1),
        shares[:, -1].squeeze().tolist(),
        _contributions(alone, shares[:, :-1]),
        model.n_rounds,
        notes,
        class_names(trace),
    )


def _only_row(data: "DMatrix", schema: Schema, row: int) -> "DMatrix":
    from glassboost.data.dmatrix import DMatrix

    start = 0
    for block in data.blocks(schema):
        if row < start + block.n_rows:
            break
        start += block.n_rows
    return DMatrix.from_block(
        block.take_rows(np.array([row - start])), schema, data.meta.take_rows(np.array([row]))
    )


def _losses_alone(
    model: "Model", objective: "Objective", alone: "DMatrix", leaves: Ints
) -> Doubles:
    """Return (trees + 1,): the loss before each tree, and after the last, in one call."""
    from glassboost.training.margins import starting_margin

    steps = np.zeros((len(leaves) + 1, model.n_outputs), np.float32)
    steps[0] = starting_margin(model, objective, alone.meta)[0]
    for step, tree, output, leaf in zip(
        steps[1:], model.trees, model.tree_outputs, leaves, strict=True
    ):
        step[output : output + tree.n_outputs] = tree.weighted_value[leaf]
    return _losses_at(np.cumsum(steps, axis=0), objective, alone)


def _losses_at(margins: Floats, objective: "Objective", alone: "DMatrix") -> Doubles:
    """Return one row's loss at each of `margins` (steps, outputs)."""
    from glassboost.objectives import Task

    meta = alone.meta
    if meta.group_ptr is not None:
        meta = replace(meta, weight=meta.row_weight(), group_ptr=None)
    return objective.loss(margins, Task(meta.take_rows(np.zeros(len(margins), np.int64))))


def _depends_on_other_rows(objective: "Objective") -> bool:
    return objective.name.startswith("rank:") or objective.name == "survival:cox"


def _linear_losses(
    trace: Trace, objective: "Objective", data: "DMatrix", alone: "DMatrix", row: int
) -> Doubles:
    """Return (rounds + 1,): the loss before each round, and after the last."""
    from glassboost.objectives import Task

    if not _depends_on_other_rows(objective):
        return _losses_at(np.vstack([*margins_by_round(trace, objective, alone)]), objective, alone)
    task, margins = Task(data.meta), margins_by_round(trace, objective, data)
    return np.array([objective.loss(margin, task)[row] for margin in margins])


def _losses_among_others(
    model: "Model", objective: "Objective", data: "DMatrix", row: int
) -> Doubles:
    """Return (trees + 1,) for a loss that depends on the margins of other rows too."""
    from glassboost.foundation.threads import thread_count
    from glassboost.objectives import Task
    from glassboost.training.margins import add_trees, starting_margin

    task = Task(data.meta, thread_count(None))
    margin = starting_margin(model, objective, data.meta)
    losses = [objective.loss(margin, task)[row]]
    for index in range(len(model.trees)):
        add_trees(model, data, margin, range(index, index + 1), task.n_threads)
        losses.append(objective.loss(margin, task)[row])
    return np.array(losses)


def _largest_changes(model: "Model", leaves: Ints, changes: Doubles, sign: int) -> list[TreeChange]:
    order = np.argsort(-sign * changes, kind="stable")[: min(_N_TREES, len(model.trees))]
    found = []
    for index in order[sign * changes[order] > 0].tolist():
        iteration = int(np.searchsorted(model.iteration_indptr, index, "right")) - 1
        leaf = int(leaves[index])
        value = model.trees[index].weighted_value[leaf].squeeze().tolist()
        tree = index - model.iteration_indptr[iteration]
        found.append(TreeChange(iteration, tree, leaf, value, float(changes[index])))
    return found


def _contributions(alone: "DMatrix", shares: Any) -> list[Contribution]:
    """`shares` is (outputs, features). Features that contribute nothing are left out."""
    cells, schema = next(alone.blocks()).to_sparse(), alone.schema
    values: dict[int, Any] = dict(zip(cells.indices.tolist(), cells.values.tolist(), strict=True))
    for column in values.keys() & schema.categories.keys():
        values[column] = str(schema.categories[column][int(values[column])])
    sizes = np.abs(shares).max(axis=0)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return [
        Contribution(schema.name(column), values.get(column), shares[:, column].squeeze().tolist())
        for column in order.tolist()
    ]
