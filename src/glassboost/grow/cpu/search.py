"""The search for one feature's best split at one node.

A feature has two *scans*, one for each side that missing values may take. A scan lists its
candidates in XGBoost's order, and a later candidate wins only with a greater gain:

    numeric, scan 0       bins 0..i go left                       missing goes right
    numeric, scan 1       the last i + 1 bins go right            missing goes left
    categorical, scan 0   the i + 1 lowest weights go right       missing goes left
    categorical, scan 1   the i + 1 highest weights go left       missing goes right
    one-hot, scan 0       code i // 2 goes right                  missing goes left, then right

The first numeric scan is the feature's run itself. An empty bin would only repeat the candidate
before it, so it makes no difference whether a run lists one.
"""

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Bools, Doubles, Longs, Record
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import differ, minus, plus, read_pair, write_pair
from glassboost.foundation.params import Params
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.grow import rules as verdicts
from glassboost.grow.cpu import gains
from glassboost.grow.cpu.categories import Categories, list_candidates, write_order
from glassboost.grow.cpu.gains import NO_RANK, gain_of, place_of
from glassboost.grow.cpu.runs import FIRST_SCAN, SECOND_SCAN, Runs, line_start
from glassboost.grow.nodes import LEFT, MISSING, Candidates
from glassboost.grow.rules import UNBOUNDED, Limits, Rules


class Search(Struct):
    """first_feature : where this worker's features start among all, if it has only some
    scan : the step that finds a line's best candidate. If `is_plain`, it uses `gains.best_plain`.
    """

    runs: Runs
    candidates: Candidates
    first_feature: int
    is_plain: bool
    is_categorical: Bools = array(bool)
    scan: Hook
    list_candidates: Hook
    write_order: Hook

    def __init__(self, runs: Runs, cuts: Cuts, first_feature: int, n_seats: int) -> None:
        super().__init__(
            runs=runs,
            first_feature=first_feature,
            is_categorical=cuts.is_categorical,
        )
        if cuts.is_categorical.any():
            categories = Categories(runs, n_seats)
            self.list_candidates = list_candidates.on(categories)
            self.write_order = write_order.on(categories)

    def configure(self, params: Params) -> None:
        is_clipped = params.monotone_constraints or np.float32(params.max_delta_step) > 0
        is_vector = self.runs.batch.nodes.sums.shape[1] > 1
        scan = _scan_vector if is_vector else _scan_clipped if is_clipped else _scan_plain
        if is_vector and any(params.monotone_constraints):
            scan = _scan_bounded_vector
        self.scan, self.is_plain = scan.on(self.runs), scan is _scan_plain


@inline
def _terms(
    runs: Runs, slot: int, lifted: int, direction: int
) -> tuple[Longs, Doubles, Limits, Rules]:
    """Return a node's sums, their scales, and what holds with the limit `lifted` taken away."""
    nodes = runs.batch.nodes
    node, rules = nodes.table[slot], nodes.rules
    min_hess = 0.0 if lifted == verdicts.MIN_CHILD_WEIGHT else rules.min_child_weight
    limits = Limits(min_hess, node.lower, node.upper, direction)
    if lifted == verdicts.CONSTRAINT:
        limits = Limits(min_hess, -UNBOUNDED, UNBOUNDED, 0)
    return nodes.sums[slot], runs.scales[node.tree], limits, rules


@step
def _scan_plain(runs: Runs, _seat: int, slot: int, line: int, lifted: int, direction: int) -> int:
    terms = _terms(runs, slot, lifted, direction)
    return gains.best_plain(runs.sums, line + 1, runs.bins[line], *terms)


@step
def _scan_clipped(runs: Runs, _seat: int, slot: int, line: int, lifted: int, direction: int) -> int:
    terms = _terms(runs, slot, lifted, direction)
    return gains.best_clipped(runs.sums, line + 1, runs.bins[line], *terms)


@step
def _scan_vector(runs: Runs, seat: int, slot: int, line: int, lifted: int, direction: int) -> int:
    terms = _terms(runs, slot, lifted, direction)
    return gains.best_vector(runs.sums, line + 1, runs.bins[line], *terms, runs.scores[seat])


@step
def _scan_bounded_vector(
    runs: Runs, seat: int, slot: int, line: int, lifted: int, direction: int
) -> int:
    nodes, bounds = runs.batch.nodes, runs.bounds[seat]
    tree = nodes.table[slot].tree
    for output in range(len(bounds)):
        # The search may see an output's gradients, and so its weights, multiplied.
        factor = nodes.scales[tree, output, 0] / runs.scales[tree, output, 0]
        for end in range(2):
            bounds[output, end] = nodes.bounds[slot, output, end] * factor
        if lifted == verdicts.CONSTRAINT:
            bounds[output, 0], bounds[output, 1] = -UNBOUNDED, UNBOUNDED
    terms, count = _terms(runs, slot, lifted, direction), runs.bins[line]
    return gains.best_bounded_vector(runs.sums, line + 1, count, *terms, runs.scores[seat], bounds)


@inline
def list_missing_left(runs: Runs, total: Longs, run: int, line: int, is_only_scan: bool) -> None:
    """Fill `line` with the second numeric scan. It is left empty if it would repeat the first."""
    count, has_missing = np.int64(runs.bins[unsigned(run)]), np.int64(is_only_scan)
    for output in range(len(total)):
        has_missing |= differ(read_pair(total, output), read_pair(runs.sums[output], run + count))
    runs.bins[unsigned(line)] = count * has_missing
    for output in range(len(total) * has_missing):
        sums = runs.sums[output]
        missing = minus(read_pair(total, output), read_pair(sums, run + count))
        for i in range(count):
            write_pair(sums, line + 1 + i, plus(read_pair(sums, run + count - 1 - i), missing))


@inline
def _verdict(runs: Runs, total: Longs, cell: int, gain: np.float32, lifted: int) -> int:
    rules = runs.batch.nodes.rules
    if gain <= rules.min_gain:
        return verdicts.NO_GAIN
    if lifted != verdicts.ADMITTED:
        return lifted
    has_left = has_right = False
    for output in range(len(total)):
        has_left |= runs.sums[output, cell, 1] != 0
        has_right |= runs.sums[output, cell, 1] != total[output, 1]
    if not (has_left and has_right):  # A side with no hessian has no Newton step.
        return verdicts.NO_GAIN
    return verdicts.GAMMA if gain < rules.gamma else verdicts.ADMITTED


@inline
def _describe(
    search: Search, seat: int, index: int, feature: int, run: int, line: int, i: int, split: Record
) -> None:
    """Say which bins candidate `i` of `line` sends where."""
    runs, candidates = search.runs, search.candidates
    is_second = line == line_start(runs, seat, SECOND_SCAN)
    n_bins = runs.slot_offsets[feature + 1] - runs.slot_offsets[feature] - 1
    if not search.is_categorical[feature]:
        cell = run + runs.bins[run] - i if is_second else run + 1 + i
        split.bin, split.default_left = np.int64(runs.bins[cell]) - is_second, is_second
    elif n_bins < runs.batch.nodes.rules.max_cat_to_onehot:
        split.bin, split.default_left = 1, i & 1 == 0
        candidates.orders[index, candidates.order_offsets[feature]] = i >> 1
    else:
        split.bin, split.default_left = runs.bins[line + 1 + i], not is_second
        call(search.write_order, candidates, seat, run, index, feature)


@inline
def is_promising(search: Search, slot: int, run: int, split: Record) -> bool:
    """Return False only if no split of a numeric run gains more than `split`."""
    if not (search.is_plain and split.gain > 0):
        return True
    runs, nodes = search.runs, search.runs.batch.nodes
    scales, count = runs.scales[nodes.table[slot].tree], runs.bins[unsigned(run)]
    total = nodes.sums[slot]
    return gains.may_beat(runs.sums[0, run:], count, total, scales, nodes.rules, split.gain)


@inline
def keep_best(
    search: Search,
    seat: int,
    slot: int,
    feature: int,
    run: int,
    first_line: int,
    second_line: int,
    column: int,
) -> tuple[int, int]:
    """Put the best candidate of two lines in a column of the candidates, but for its bins.

    If refusals are explained, it is put there whatever the verdict. Otherwise it must be admitted,
    and gain more than the one that is there. Return its line, or -1, and its rank.
    """
    runs, batch, nodes = search.runs, search.runs.batch, search.runs.batch.nodes
    index, number, total = slot - batch.first, search.first_feature + feature, nodes.sums[slot]
    split = search.candidates.splits[index, column]
    best, best_line, lifted = NO_RANK, run, verdicts.ADMITTED
    for attempt in range(3 if batch.explains else 1):
        if attempt == 1 and not nodes.rules.is_monotone:
            continue
        lifted = (verdicts.ADMITTED, verdicts.CONSTRAINT, verdicts.MIN_CHILD_WEIGHT)[attempt]
        for line in (first_line, second_line):
            if runs.bins[unsigned(line)]:
                rank = call(search.scan, seat, slot, line, lifted, nodes.monotone[number])
                if rank >> 32 > best >> 32:
                    best, best_line = rank, line
        if best != NO_RANK and gain_of(best) > nodes.rules.min_gain:
            break

    gain = gain_of(best)
    if best == NO_RANK or not (batch.explains or gain > split.gain):
        return -1, best
    cell = best_line + 1 + place_of(best)
    verdict = _verdict(runs, total, cell, gain, lifted)
    if verdict != verdicts.ADMITTED and not batch.explains:
        return -1, best
    veto = batch.vetoes[index, number] if len(batch.vetoes) else verdicts.ADMITTED
    # A constraint is to blame only for a split that would have gained.
    is_blamed = veto and not (veto == verdicts.CONSTRAINT and verdict >= verdicts.NO_GAIN)
    split.feature, split.gain, split.verdict = number, gain, veto if is_blamed else verdict
    found = search.candidates.sums[index, column]
    for output in range(len(total)):
        sums = runs.sums[output]
        write_pair(found[LEFT], output, read_pair(sums, cell))
        present = read_pair(sums, run + runs.bins[run])
        write_pair(found[MISSING], output, minus(read_pair(total, output), present))
    return best_line, best


@step
def search_feature(
    search: Search, seat: int, slot: int, feature: int, run: int, column: int
) -> int:
    """Offer a feature's best split to a column of the candidates, which starts with none."""
    runs, index = search.runs, slot - search.runs.batch.first
    split = search.candidates.splits[index, column]
    first_line, second_line = run, line_start(runs, seat, SECOND_SCAN)
    if search.is_categorical[feature]:
        n_bins = runs.slot_offsets[feature + 1] - runs.slot_offsets[feature] - 1
        call(search.list_candidates, seat, slot, run, n_bins)
        first_line = line_start(runs, seat, FIRST_SCAN)
    elif is_promising(search, slot, run, split):
        list_missing_left(runs, runs.batch.nodes.sums[slot], run, second_line, False)
    else:
        return 0
    line, rank = keep_best(search, seat, slot, feature, run, first_line, second_line, column)
    if line >= 0:
        _describe(search, seat, index, feature, run, line, place_of(rank), split)
    return 0
