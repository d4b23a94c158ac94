"""The search for each feature's best split.

A feature has two *scans*, one for each side that missing values may take. A scan lists its
candidates in XGBoost's order, and a later candidate wins only with a greater gain:

    numeric, scan 0       bins 0..i go left                       missing goes right
    numeric, scan 1       the last i + 1 bins go right            missing goes left
    categorical, scan 0   the i + 1 lowest weights go right       missing goes left
    categorical, scan 1   the i + 1 highest weights go left       missing goes right
    one-hot, scan 0       code i // 2 goes right                  missing goes left, then right

Numeric scans pass over empty bins. They are most of a deep node's, and each would only repeat the
candidate before it.
"""

from typing import NamedTuple

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Doubles, Ints, Longs, Record, Records
from glassboost.foundation.intrinsics import bits_of_float, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.grow import rules as verdicts
from glassboost.grow.cpu.gains import NO_KEY, candidate_gains, gain_of
from glassboost.grow.nodes import LEFT, MISSING, SPLIT, Candidates, Nodes
from glassboost.grow.rules import UNBOUNDED, Limits, Rules, free_weight

_NUMERIC, _ONE_HOT, _SORTED = range(3)
_MIN_TASK_BINS = 1_500
_NO_VETOES = np.empty((0, 0), np.uint8)


class _Scratch(NamedTuple):
    running: Longs
    occupied: Ints
    left: Longs
    keys: Ints
    scores: Doubles
    sort_keys: Longs


class Search:
    def __init__(self, cuts: Cuts, n_outputs: int, team: Team) -> None:
        self._cuts, self._n_outputs, self._team = cuts, n_outputs, team
        n_bins = np.diff(cuts.offsets)
        self._order_offsets = np.concatenate([[0], np.cumsum(n_bins * cuts.is_categorical)])
        room = 2 * int(n_bins.max()) + 32  # Two seats' hot ends must not share a cache line.
        self._scratch = _Scratch(
            np.empty((team.size, n_outputs, 2, room), np.int64),
            np.empty((team.size, room), np.int32),
            np.empty((team.size, n_outputs, 2, room), np.int64),
            np.empty((team.size, room), np.int32),
            np.empty((team.size, 2, room)),
            np.empty((team.size, room), np.int64),
        )

    def run(
        self,
        buffers: Longs,
        nodes: Nodes,
        scales: Doubles,
        batch: Longs,
        rules: Rules,
        monotone: Longs,
        vetoes: Array | None,
        explain: bool,
    ) -> Candidates:
        shape = (len(batch), self._cuts.n_features)
        found = Candidates(
            np.empty(shape, SPLIT),
            np.empty((*shape, 2, self._n_outputs, 2), np.int64),
            np.empty((len(batch), self._order_offsets[-1]), np.int32),
            self._order_offsets,
        )
        n_tasks = self._team.n_tasks(
            len(batch) * buffers.shape[1] * buffers.shape[2], _MIN_TASK_BINS
        )
        _search(
            self._team, n_tasks, n_tasks, buffers, nodes.table, scales, batch,
            self._cuts.slot_offsets, self._order_offsets,
            rules, monotone, _NO_VETOES if vetoes is None else vetoes, explain,
            self._scratch, found.splits, found.sums, found.orders,
        )  # fmt: skip
        return found


@inline
def _accumulate(bins: Longs, is_vector: bool, running: Longs, occupied: Ints) -> int:
    """List the `occupied` bins and return their count. A vector's outputs must all list the same.

    running : out, (2, room): the sums over the first 0, 1, 2, ... of them
    """
    grad = hess = running[0, 0] = running[1, 0] = 0
    count = unsigned(0)
    for i in range(len(bins)):
        bin_grad, bin_hess = bins[i, 0], bins[i, 1]
        grad, hess = grad + bin_grad, hess + bin_hess
        occupied[count] = i
        count += unsigned((bin_grad | bin_hess | is_vector) != 0)
        running[0, count], running[1, count] = grad, hess
    return signed(count)


@inline
def _shell_sort(keys: Longs) -> None:
    gap = len(keys)
    while gap > 1:
        gap = max(gap * 4 // 11, 1)
        for i in range(gap, len(keys)):
            key, at = keys[i], i
            while at >= gap and keys[unsigned(at - gap)] > key:
                keys[unsigned(at)] = keys[unsigned(at - gap)]
                at -= gap
            keys[unsigned(at)] = key


@inline
def _sort_codes(bins: Longs, scales: Doubles, rules: Rules, keys: Longs, order: Ints) -> None:
    """Sort the codes stably by weight. Most are absent from a deep node, and need no sorting."""
    n_weighted = n_negative = n_zero = 0
    for code in range(len(order)):
        grad, hess = bins[code, 0] / scales[0], bins[code, 1] / scales[1]
        weight = np.float32(free_weight(grad, hess, rules.min_child_weight, rules))
        if weight == 0:
            n_zero += 1
            keys[len(keys) - n_zero] = code
        else:
            size = np.int64(bits_of_float(np.float32(abs(weight))))
            keys[n_weighted] = ((-size if weight < 0 else size) << 32) | code
            n_weighted, n_negative = n_weighted + 1, n_negative + int(weight < 0)
    _shell_sort(keys[:n_weighted])
    for i in range(n_weighted):
        order[i if i < n_negative else i + n_zero] = keys[i] & 0xFFFFFFFF
    for i in range(n_zero):
        order[n_negative + i] = keys[len(keys) - 1 - i]


@inline
def _list_numeric(running: Longs, missing: Longs, scan: int, count: int, out: Longs) -> None:
    """Write one output's left sums for a scan's `count` candidates to `out` (2, room)."""
    for half in range(2):
        sums, left, extra = running[half], out[half], missing[half]
        if scan == 0:
            for i in range(count):
                left[i] = sums[i + 1]
        else:
            for i in range(count):
                left[i] = sums[unsigned(count - 1 - i)] + extra


@inline
def _list_categorical(
    bins: Longs, total: Longs, missing: Longs, kind: int, scan: int, order: Ints, out: Longs
) -> None:
    """Write the left sums of a scan's candidates to `out` (2, candidates)."""
    for half in range(2):
        gathered = 0
        for i in range(out.shape[1]):
            if kind == _ONE_HOT:
                gathered = bins[i >> 1, half] + (i & 1) * missing[half]
            else:
                gathered += bins[order[len(bins) - 1 - i if scan else i], half]
            out[half, i] = gathered if scan else total[half] - gathered


@inline
def _count_candidates(
    kind: int, scan: int, n_bins: int, n_occupied: int, has_missing: bool, rules: Rules
) -> int:
    if kind == _SORTED:
        return min(n_bins, rules.max_cat_threshold) - 1
    if kind == _ONE_HOT:
        return 0 if scan else 2 * n_bins
    return n_occupied if has_missing or scan == 0 else 0


@inline
def _describe(kind: int, scan: int, i: int, occupied: Ints, split: Record, order: Ints) -> None:
    if kind == _NUMERIC:
        split.bin, split.default_left = occupied[-1 - i] - 1 if scan else occupied[i], scan == 1
    elif kind == _SORTED:
        split.bin, split.default_left = len(order) - 1 - i if scan else i + 1, scan == 0
    else:
        split.bin, split.default_left, order[0] = 1, i % 2 == 0, i // 2


@inline
def _best_key(
    total: Longs, scales: Doubles, limits: Limits, rules: Rules, count: int, scratch: _Scratch
) -> np.int32:
    keys = scratch.keys[:count]
    candidate_gains(scratch.left, total, scales, limits, rules, keys, scratch.scores)
    best = NO_KEY
    for i in range(len(keys)):
        best = max(best, keys[i])
    return best


@inline
def _limits(lifted: int, node: Record, direction: int, rules: Rules) -> Limits:
    if lifted == verdicts.CONSTRAINT:
        return Limits(rules.min_child_weight, -UNBOUNDED, UNBOUNDED, 0)
    min_hess = 0.0 if lifted == verdicts.MIN_CHILD_WEIGHT else rules.min_child_weight
    return Limits(min_hess, node.lower, node.upper, direction)


@inline
def _verdict(split: Record, lifted: int, left: Longs, total: Longs, rules: Rules) -> int:
    if split.feature < 0:
        return verdicts.NO_CANDIDATE
    if split.gain <= rules.min_gain:
        return verdicts.NO_GAIN
    if lifted != verdicts.ADMITTED:
        return lifted
    has_left = has_right = False
    for output in range(len(total)):
        has_left |= left[output, 1] != 0
        has_right |= left[output, 1] != total[output, 1]
    if not (has_left and has_right):  # A side with no hessian has no Newton step.
        return verdicts.NO_GAIN
    return verdicts.GAMMA if split.gain < rules.gamma else verdicts.ADMITTED


@inline
def _search_feature(
    histogram: Longs,
    total: Longs,
    scales: Doubles,
    node: Record,
    feature: int,
    first: int,
    n_bins: int,
    direction: int,
    rules: Rules,
    explain: bool,
    scratch: _Scratch,
    split: Record,
    sums: Longs,
    order: Ints,
) -> int:
    """Write the best split to `split`, `sums` and `order`, and return the verdict on it."""
    n_occupied, has_missing = 0, False
    for output in range(len(total)):
        bins, running = histogram[output, first : first + n_bins], scratch.running[output]
        n_occupied = _accumulate(bins, len(total) > 1, running, scratch.occupied)
        for half in range(2):
            sums[MISSING, output, half] = total[output, half] - running[half, n_occupied]
            has_missing |= sums[MISSING, output, half] != 0
    if not n_occupied:
        return verdicts.NO_CANDIDATE
    kind = _NUMERIC if not len(order) else _ONE_HOT if n_bins < rules.max_cat_to_onehot else _SORTED
    if kind == _SORTED:
        # Vectors, which meet categories only in a replay, go by their first output.
        _sort_codes(histogram[0, first:], scales[0], rules, scratch.sort_keys, order)

    best, lifted = NO_KEY, verdicts.ADMITTED
    for attempt in range(3 if explain else 1):
        if attempt == 1 and not rules.is_monotone:
            continue
        lifted = (verdicts.ADMITTED, verdicts.CONSTRAINT, verdicts.MIN_CHILD_WEIGHT)[attempt]
        limits = _limits(lifted, node, direction, rules)
        for scan in range(2):
            count = _count_candidates(kind, scan, n_bins, n_occupied, has_missing, rules)
            if count <= 0:
                continue
            for output in range(len(total)):
                missing, left = sums[MISSING, output], scratch.left[output]
                if kind == _NUMERIC:
                    _list_numeric(scratch.running[output], missing, scan, count, left)
                else:
                    bins, whole = histogram[output, first : first + n_bins], total[output]
                    _list_categorical(bins, whole, missing, kind, scan, order, left[:, :count])
            key = _best_key(total, scales, limits, rules, count, scratch)
            if key > best:
                best, i = key, 0
                while scratch.keys[unsigned(i)] != key:
                    i += 1
                split.feature, split.gain = feature, gain_of(key)
                _describe(kind, scan, i, scratch.occupied[:n_occupied], split, order)
                for output in range(len(total)):
                    sums[LEFT, output, 0] = scratch.left[output, 0, i]
                    sums[LEFT, output, 1] = scratch.left[output, 1, i]
        if split.gain > rules.min_gain:
            break
    return _verdict(split, lifted, sums[LEFT], total, rules)


@team_kernel
def _search(
    task: int,
    seat: int,
    n_tasks: int,
    buffers: Longs,
    table: Records,
    scales: Doubles,
    batch: Longs,
    slot_offsets: Longs,
    order_offsets: Longs,
    rules: Rules,
    monotone: Longs,
    vetoes: Array,
    explain: bool,
    scratches: _Scratch,
    splits: Records,
    sums: Longs,
    orders: Ints,
) -> None:
    """Fill a run of cells of the (nodes, features) table of candidates."""
    first_cell, last_cell = task_range(task, n_tasks, splits.size)
    running, occupied, left, keys, scores, sort_keys = scratches
    scratch = _Scratch(
        running[seat], occupied[seat], left[seat], keys[seat], scores[seat], sort_keys[seat]
    )
    n_features = splits.shape[1]
    for index in range(first_cell // n_features, (last_cell + n_features - 1) // n_features):
        node = table[batch[index]]
        histogram = buffers[node.buffer]
        before = index * n_features
        for feature in range(max(first_cell - before, 0), min(last_cell - before, n_features)):
            split = splits[index, feature]
            split.feature, split.bin, split.gain, split.default_left = -1, 0, 0, False
            veto = split.verdict = vetoes[index, feature] if len(vetoes) else verdicts.ADMITTED
            if veto and not explain:
                split.verdict = verdicts.NO_CANDIDATE
                continue
            first = slot_offsets[feature]
            verdict = _search_feature(
                histogram, histogram[:, -1], scales[node.tree], node,
                feature, first, slot_offsets[feature + 1] - first - 1, monotone[feature],
                rules, explain, scratch, split, sums[index, feature],
                orders[index, order_offsets[feature] : order_offsets[feature + 1]],
            )  # fmt: skip
            # A constraint is to blame only for a split that would have gained.
            if not veto or (veto == verdicts.CONSTRAINT and verdict >= verdicts.NO_GAIN):
                split.verdict = verdict
