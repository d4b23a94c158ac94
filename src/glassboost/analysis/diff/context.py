"""What surrounds the first divergence: causes that hide behind it, its effect, and caveats."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.diff.sides import Side, are_in_same_order
from glassboost.analysis.diff.stages import ending
from glassboost.analysis.diff.wording import apart, joined
from glassboost.foundation.errors import counted


@dataclass(frozen=True)
class Effect:
    """A metric after each run's last round. `dataset` is None for the objective's own loss."""

    dataset: str | None
    metric: str
    a: float
    b: float

    def __str__(self) -> str:
        old, new = apart(self.a, self.b)
        change = f"stays {old}" if old == new else f"{old} -> {new}"
        return f"{self.dataset or 'training'} {self.metric} {change}".replace("missing", "nan")


def effects(a: Side, b: Side) -> tuple[Effect, ...]:
    x, y = _last_metrics(a), _last_metrics(b)
    found = tuple(Effect(*key, x[key], y[key]) for key in x if key in y)
    if found or a.params()["objective"] != b.params()["objective"]:
        return found
    losses = [
        [loss for loss in side.trace.table("rounds")["loss"].to_pylist() if not math.isnan(loss)]
        for side in (a, b)
    ]
    # A loss is taken as its round starts, so the first says nothing of any tree.
    if min(map(len, losses)) < 2:
        return ()
    return (Effect(None, "loss", losses[0][-1], losses[1][-1]),)


def _last_metrics(side: Side) -> dict[tuple[str, str], float]:
    rows = side.in_round("metrics", side.trace.iterations.stop - 1).to_pylist()
    return {(row["dataset"], row["name"]): row["value"] for row in rows}


def hidden_causes(a: Side, b: Side, found: list[Divergence]) -> tuple[str, ...]:
    """Return the differences that the first divergence neither shows nor brings about."""
    if not found or found[0].stage == "length":
        return ()
    first, blamed = found[0], {name for each in found for name in each.parameters}
    # Equal cuts and intercepts clear these two for good. Any other may still act in a later round.
    if first.stage != "input":
        blamed |= {"max_bin", "base_score"}
    causes = [each.cause for each in found[1:]]
    for iteration, changes in _changes_by_round(a, b):
        names = [name for name in changes.names if name not in blamed]
        if iteration < first.iteration:
            names = [name for name in names if name in Changes(a, b, first.iteration)]
        blamed.update(names)
        if names:
            when = f"From round {iteration} on, in" if iteration > first.iteration else "In"
            causes.append(f"{when} B, {changes.phrase(names)}.")
    return tuple(causes)


def _changes_by_round(a: Side, b: Side) -> Iterator[tuple[int, Changes]]:
    """Yield the changes of the first round, and of each in which a schedule moves."""
    shared = sorted(a.schedule.keys() & b.schedule.keys()) or [0]
    last = None
    for iteration in shared:
        now = a.schedule.get(iteration), b.schedule.get(iteration)
        if now != last:
            yield (iteration if last else 0), Changes(a, b, iteration)
        last = now


def notes(a: Side, b: Side, found: list[Divergence], n_restated: int) -> Iterator[str]:
    """Yield what differs without being a divergence, and what limits the comparison."""
    for side in (a, b):
        if not side.trace.complete and not any(ending(side) in each.cause for each in found):
            yield ending(side)
        if (start := side.trace.iterations.start) and not found:
            what = "the margins that they end with" if side.is_redacted else "trees"
            yield f"{side.name} resumed at round {start}. Before that, only {what} are compared."
    if not (a.has_begun and b.has_begun):
        return
    if n_restated:
        yield (
            f"In {counted(n_restated, 'node')}, another threshold or column parts the same "
            "training rows, so the models may still differ on new rows."
        )
    for name, x in a.datasets.items():
        y = b.datasets.get(name, x)
        has_same_columns = not found or found[0].stage != "input"
        if name is not None and has_same_columns and x["row_digest"] != y["row_digest"]:
            yield f"The evaluation set {name!r} has other rows in B, so its metrics do not compare."
    if not found or found[0].stage == "length":
        yield from _harmless_changes(a, b)


def _harmless_changes(a: Side, b: Side) -> Iterator[str]:
    changes = Changes(a, b)
    if names := changes.names + changes.idle:
        yield f"In B, {changes.phrase(names)}. That changed nothing in the rounds compared."
    if a.schema.n_columns == b.schema.n_columns and a.schema.names != b.schema.names:
        pairs = ((a.schema.name(at), b.schema.name(at)) for at in range(a.schema.n_columns))
        if renamed := [f"{old} is {new}" for old, new in pairs if old != new]:
            yield f"Columns have other names in B: {joined(renamed)}."
    renamed_in: list[str] = []
    padded_in: list[str] = []
    for at, known in a.schema.categories.items():
        theirs = b.schema.categories.get(at, ())
        if known != theirs:
            is_padded = known and theirs and all(map(operator.eq, known, theirs))
            (padded_in if is_padded else renamed_in).append(a.schema.name(at))
    if renamed_in:
        yield f"The categories of {joined(renamed_in)} have other names."
    if padded_in:
        yield f"In {joined(padded_in)}, one run also lists categories that no row has."
    if not are_in_same_order(a, b):
        yield "B has the same rows in another order."
