"""A round of coordinate descent: the biases, and then the features that the selector picks.

Each step sees the effect of all earlier ones. So `shotgun`, whose threads race in XGBoost, gives
what it does there on one thread. Threads share out the outputs, or the rows of long columns.
"""

from functools import lru_cache

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Ints
from glassboost.foundation.collective import Collective
from glassboost.foundation.hashing import hash_of
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.params import Params
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.grow.draws import Draw
from glassboost.grow.linear.columns import Columns
from glassboost.grow.linear.steps import CURSOR, Sweep, sweep_alone, take_steps, tally_rows

# Less work than this does not pay for another thread.
_LEAST_TASK_CELLS = 40_000
_TILE_ROWS = 2048
_ONE_THREAD = Team(1)


class Descent:
    """Fits weights to gradients on one training matrix. It keeps nothing from round to round."""

    def __init__(
        self, columns: Columns, n_rows: int, n_outputs: int, collective: Collective
    ) -> None:
        self._columns, self._collective = columns, collective
        self._n_features = len(columns.largest) - 1
        n_all_rows = int(collective.allreduce(np.array([n_rows]))[0])
        shape = n_outputs, self._n_features + 1
        self._sweep = Sweep(
            order=np.empty((n_outputs, 0), np.int32),
            cursors=np.zeros(n_outputs, CURSOR),
            grad=np.empty((n_outputs, n_rows), np.float32),
            hess=np.empty((n_outputs, n_rows), np.float32),
            weights=np.zeros(shape, np.float32),
            changes=np.zeros(shape, np.float32),
            hess_sums=np.zeros(shape, np.float32),
            rates=np.zeros(3),
            bits=min(50, 62 - n_all_rows.bit_length()),
        )
        self._all_features = self._for_each_output(np.arange(self._n_features))
        self._bias = self._for_each_output(np.array([self._n_features]))
        self._cyclic = np.hstack([self._bias, self._all_features])

    @property
    def largest_hess_sum(self) -> float:
        """Of all features that a step has looked at."""
        return float(self._sweep.hess_sums[:, :-1].max())

    def fit(
        self,
        weights: Floats,
        pairs: Floats,
        params: Params,
        total_weight: float,
        iteration: int,
        team: Team,
    ) -> Floats | None:
        """Return the weights (features + 1, outputs) after one round, or None on an overflow.

        pairs : (outputs, rows, 2), gradients and hessians
        total_weight : of all rows. The penalties are given for a total of 1.
        """
        sweep, n_tasks = self._sweep, team.n_tasks(pairs.size, 4 * _LEAST_TASK_CELLS, 1)
        _split_pairs(team, n_tasks, n_tasks, pairs, sweep.grad, sweep.hess)
        sweep.weights[:], sweep.cursors.view(np.uint8)[:] = weights.T, 0
        sweep.rates[:] = _rates(params.eta, params.reg_alpha, params.reg_lambda, total_weight)
        if params.feature_selector in ("greedy", "thrifty"):
            self._take_largest_steps(params, team)
        else:
            self._run(self._order(params, iteration), team)
        if sweep.cursors["has_overflowed"].any() or not np.isfinite(sweep.weights).all():
            return None
        return sweep.weights.T.copy()

    def add_dense_margin(self, weights: Floats, margin: Floats, team: Team) -> None:
        """Do what `model.linear.add_margin` does, with the same bits. Columns are faster."""
        by_column = self._columns.values.reshape(len(weights), len(margin))
        n_tasks = team.n_tasks(by_column.size * margin.shape[1], 4 * _LEAST_TASK_CELLS, 1)
        _add_columns(team, n_tasks, n_tasks, by_column, weights, self._sweep.grad, margin)

    def _order(self, params: Params, iteration: int) -> Ints:
        if params.feature_selector == "cyclic":
            return self._cyclic
        key, places = (params.seed, Draw.COORDINATES, iteration), np.arange(self._n_features)
        if params.feature_selector == "shuffle":
            features = self._for_each_output(hash_of(*key, places).argsort(kind="stable"))
        else:
            draws = hash_of(*key, np.arange(len(self._bias))[:, None], places)
            features = (draws % np.uint64(self._n_features)).astype(np.int32)
        return np.hstack([self._bias, features])

    def _take_largest_steps(self, params: Params, team: Team) -> None:
        # XGBoost stops one short of all features, and so never fits a lone one. We fit that too.
        n_steps = min(params.top_k or self._n_features, max(self._n_features - 1, 1))
        self._run(self._bias, team)
        if params.feature_selector == "thrifty":
            ranking = np.argsort(-self._sizes_of_steps(team), axis=1, kind="stable")
            self._run(ranking[:, :n_steps].astype(np.int32, order="C"), team)
            return
        for _ in range(n_steps):
            self._run(self._sizes_of_steps(team).argmax(axis=1)[:, None].astype(np.int32), team)

    def _sizes_of_steps(self, team: Team) -> Floats:
        """Return (outputs, features): how far each weight would move if it were the next."""
        rates = self._sweep.rates
        eta, rates[0] = rates[0], 0
        self._run(self._all_features, team)
        rates[0] = eta
        return np.abs(self._sweep.changes[:, :-1])

    def _run(self, order: Ints, team: Team) -> None:
        columns, sweep, n_outputs = self._columns, self._sweep._replace(order=order), len(order)
        sweep.cursors["place"] = 0
        column_length = len(columns.values) // len(columns.largest)
        n_tasks = team.n_tasks(column_length * n_outputs, _LEAST_TASK_CELLS, 1)
        if self._collective.size == 1 and (n_tasks == 1 or n_outputs % n_tasks == 0):
            is_small = column_length * order.size < 2 * _LEAST_TASK_CELLS
            sweep_alone(_ONE_THREAD if is_small else team, n_outputs, columns, sweep)
            return
        own = np.zeros((n_tasks, n_outputs, 4), np.int64)
        tallies = own[:0]
        while take_steps(columns, sweep, tallies):
            tally_rows(team, n_tasks, columns, sweep, own)
            is_alone = self._collective.size == 1
            tallies = own if is_alone else np.concatenate(self._collective.allgather(own.copy()))

    def _for_each_output(self, columns: Array) -> Ints:
        return np.tile(columns.astype(np.int32), (len(self._sweep.cursors), 1))


@lru_cache
def _rates(eta: float, l1: float, l2: float, total_weight: float) -> Floats:
    """Round to float32 where XGBoost does."""
    rates = np.array([eta, l1, l2], np.float32) * np.array([1, total_weight, total_weight])
    return np.minimum(rates, np.finfo(np.float32).max).astype(np.float32)


@team_kernel
def _split_pairs(
    task: int, _seat: int, n_tasks: int, pairs: Floats, out_grad: Floats, out_hess: Floats
) -> None:
    """A row with a negative hessian takes no part, as in XGBoost."""
    start, stop = task_range(task, n_tasks, pairs.shape[1])
    for output in range(len(pairs)):
        own, grad, hess = pairs[output], out_grad[output], out_hess[output]
        for row in range(unsigned(start), unsigned(stop)):
            is_left_out = own[row, 1] < 0
            grad[row] = np.float32(0) if is_left_out else own[row, 0]
            hess[row] = np.float32(0) if is_left_out else own[row, 1]


@team_kernel
def _add_columns(
    task: int,
    _seat: int,
    n_tasks: int,
    by_column: Floats,
    weights: Floats,
    scratch: Floats,
    margin: Floats,
) -> None:
    """scratch : (outputs, rows)"""
    start, stop = task_range(task, n_tasks, len(margin))
    for first in range(start, stop, _TILE_ROWS):
        rows = range(unsigned(first), unsigned(min(first + _TILE_ROWS, stop)))
        for output in range(len(scratch)):
            for row in rows:
                scratch[output, row] = margin[row, output] + weights[-1, output]
        for column in range(len(by_column) - 1):
            for output in range(len(scratch)):
                sums, values, weight = scratch[output], by_column[column], weights[column, output]
                for row in rows:
                    sums[row] += values[row] * weight
        for output in range(len(scratch)):
            for row in rows:
                margin[row, output] = scratch[output, row]
