"""Try the usual slips on data that does not fit a model, and name the one that does."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from glassboost.data.blocks import DenseBlock, concatenate
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.replaying.checks import NodeStats, gradients_agree, some_rows_differ
from glassboost.replaying.inference import infer_plan
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.session import Session
from glassboost.replaying.slip import Slip
from glassboost.replaying.slips import columns, labels, missing, rows, weights
from glassboost.replaying.slips.hints import likely_slip
from glassboost.replaying.slips.screen import Candidate, Screen, TreeRows, covered_share
from glassboost.replaying.trees import trees_of

# Only so many candidates are replayed, and only a table of so many cells is copied to change it.
_MOST_TRIALS, _MOST_CELLS = 4, 50_000_000
# Without the trees' samples, a slip is likely if it cuts the misfit of enough leaves this much.
_CLEARLY_BETTER, _FEWEST_LEAVES = 0.35, 30
# From so many rows on, a slip stands out from sampling noise, and a trial is costly.
_MANY_ROWS = 50_000
# Chance does not turn a tree against its labels by so many standard errors.
_CLEARLY_BACKWARD = 4


class SlipSearch:
    """`data` has the model's columns. `table` is what the user gave, which may have more."""

    def __init__(self, data: DMatrix, table: DMatrix) -> None:
        self._given, self._table = data, table

    def before_replay(self, plan: ReplayPlan) -> ReplayPlan:
        """Drop a guess at `subsample` if a slip explains why the covers are too small."""
        if plan.guesses_subsample and (slip := self.find(plan, 0)):
            inferred = {name: v for name, v in plan.inferred.items() if name != "subsample"}
            return replace(plan, inferred=inferred, slip=slip)
        return plan

    def find(self, plan: ReplayPlan, iteration: int, covers_agree: bool = False) -> Slip | None:
        """Explain why `iteration`, the first round that the data does not give, disagrees."""
        if self._given.out_of_core or plan.unverifiable:
            return None
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", GlassboostWarning)  # They would be about our copies.
            search = _Search(plan, iteration, self._given, self._table)
            swap = search.swapped_classes()
            return swap or (None if covers_agree else search.slip())


class _Search:
    def __init__(self, plan: ReplayPlan, iteration: int, given: DMatrix, table: DMatrix) -> None:
        self._plan, self._iteration, self._table = plan, iteration, table
        self._screen, schema = Screen(plan, iteration), plan.model.schema
        block = concatenate(list(given.blocks(schema)))
        if not isinstance(block, DenseBlock):  # A sparse table may lack its last, empty columns.
            block = replace(block, n_columns=schema.n_columns)
        self._data = DMatrix.from_block(block, schema, given.meta)

    def swapped_classes(self) -> Slip | None:
        backwardness = labels.backwardness(self._plan, self._data)
        if backwardness <= 0:
            return None
        data = labels.swapped(self._data)
        plan = self._plan_for(data)
        if not plan.lacks_rows:
            return self._verified(labels.SWAPPED, plan, data)
        doubt = "Its first tree moves the rows away from these labels."
        return labels.SWAPPED._replace(doubt=doubt) if backwardness > _CLEARLY_BACKWARD else None

    def slip(self) -> Slip | None:
        trees = self._screen.read(self._data)
        misfit, guesses = self._screen.misfit(trees), []
        is_sample = self._screen.could_be_sample(trees)
        # Only other rows leave the covers of a large table looking like a sample's.
        only_rows = is_sample and self._plan.lacks_rows and self._data.num_row() >= _MANY_ROWS
        # Sampling noise can hide a slip that moves only a few rows.
        limit = misfit * (0.8 if only_rows else 1.05)
        better = [c for c in self._candidates(trees, only_rows) if limit > c.misfit != misfit]
        better.sort(key=lambda c: round(c.misfit, 6))
        for candidate in better[:_MOST_TRIALS]:
            try:
                slip = self._tested(candidate, 0 if is_sample else _CLEARLY_BETTER * misfit)
            except GlassboostError:  # Such as weights that are all 0 in the rows that remain.
                continue
            if slip and not slip.is_guess:
                return slip
            guesses += [slip] if slip else []
        if not is_sample and self._screen.n_leaves >= _FEWEST_LEAVES:
            clear = min([_CLEARLY_BETTER * misfit, *(1.5 * c.misfit for c in better)])
            guesses += [c.partly for c in better if c.partly and c.misfit <= clear]
        if guesses or self._iteration:
            return guesses[0] if guesses else None
        return likely_slip(self._plan, self._data, _replayed(self._plan, self._data, 0))

    def _candidates(self, trees: list[TreeRows], only_rows: bool) -> Iterator[Candidate]:
        screen, data = self._screen, self._data
        if self._iteration == 0:  # Other rows or weights would show in the first round.
            yield from rows.candidates(screen, data, trees)
        if only_rows:
            return
        if self._iteration == 0:
            yield from weights.candidates(screen, data, self._complete_columns())
        if self._values is not None:
            yield from missing.candidates(screen, data, self._values, self._table.schema.marker)
            yield from columns.candidates(screen, data, self._values)

    @cached_property
    def _values(self) -> Floats | None:
        return _dense(self._data)

    def _complete_columns(self) -> dict[str, Floats]:
        """Return the table's numeric columns by name, those that the model lacks first."""
        schema, values = self._table.schema, _dense(self._table)
        if values is None:
            return {}
        usable = np.flatnonzero(~schema.is_categorical & ~np.isnan(values).any(axis=0))
        features = {*(self._data.schema.names or ())}
        order = sorted(usable.tolist(), key=lambda at: schema.name(at) in features)
        return {schema.name(at): values[:, at] for at in order}

    def _plan_for(self, data: DMatrix) -> ReplayPlan:
        return infer_plan(self._plan.adapter, self._plan.model, self._plan.given, data)

    def _tested(self, candidate: Candidate, limit: float) -> Slip | None:
        """If the samples cannot be redrawn, only a misfit below `limit` makes the slip likely."""
        screen, data = self._screen, candidate.corrected()
        plan = self._plan_for(data)
        if not plan.lacks_rows:
            return self._verified(candidate.slip, plan, data)
        share = plan.params.subsample
        if not (
            screen.has_covers
            and screen.n_leaves >= _FEWEST_LEAVES
            and candidate.misfit < min(limit, 1.5 / share - 1)
            and abs(covered_share(screen.read(data)) - share) < 0.01 + 2 / data.num_row() ** 0.5
        ):
            return None
        doubt = "Its hessian sums then look like those of a sample, which cannot be redrawn."
        return (candidate.partly or candidate.slip)._replace(doubt=doubt)

    def _verified(self, slip: Slip, plan: ReplayPlan, data: DMatrix) -> Slip | None:
        """Replay the corrected data in the first round, the one that disagreed, and the last."""
        if not all(_fits(plan, data, at) for at in sorted({0, self._iteration})):
            return None
        if (plan.drops_trees and not plan.drops) or _fits(plan, data, plan.model.n_rounds - 1):
            return slip
        doubt = "That gives the numbers of its first rounds, but not those of its last."
        return slip._replace(doubt=doubt)


def _dense(data: DMatrix) -> Floats | None:
    if data.num_row() * data.num_col() > _MOST_CELLS:
        return None
    block = next(data.blocks())
    if isinstance(block, DenseBlock):
        return block.values
    values = np.full((block.n_rows, block.n_columns), np.nan, np.float32)
    values[block.entry_rows(), block.indices] = block.values
    return values


def _replayed(plan: ReplayPlan, data: DMatrix, iteration: int) -> NodeStats:
    session = Session(plan, data, iteration)
    for start, change in plan.changes.items():
        if start <= iteration:
            session.change_params(change)
    drop = plan.drops[iteration] if plan.drops else None
    return session.replay_round(trees_of(plan.model, iteration), drop)


def _fits(plan: ReplayPlan, data: DMatrix, iteration: int) -> bool:
    checks = _replayed(plan, data, iteration).checks
    return gradients_agree(checks) and not some_rows_differ(checks)
