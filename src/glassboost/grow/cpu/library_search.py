"""The search and the gains of forced trees whose trainer had `LibraryRules`.

Lines of candidates are as in `search.py`. Beside each candidate's left sums lies its left count.
"""

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats, Longs, Record
from glassboost.foundation.intrinsics import bits_of_float, signed, unsigned
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.pairs import minus, plus, read_pair, write_pair, zero_pair
from glassboost.foundation.sorting import sort_distinct
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.grow import rules as verdicts
from glassboost.grow.cpu import gains
from glassboost.grow.cpu.forced_splits import ForcedSplits, force_splits
from glassboost.grow.cpu.gains import NO_RANK, gain_of, place_of, rank_of
from glassboost.grow.cpu.pages import Dense
from glassboost.grow.cpu.rows import FITTED, START, STOP, RowSets
from glassboost.grow.cpu.runs import FIRST_SCAN, SECOND_SCAN, Runs, buffer_start, line_start
from glassboost.grow.cpu.search import list_missing_left
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.library_rules import LibraryRules
from glassboost.grow.nodes import LEFT, MISSING, id_of, write_routes
from glassboost.grow.rules import UNBOUNDED, Limits, free_weight, plain_score, shrunk

# The rows of a seat's scratch: each scan's left counts, the run's running counts, and sort keys.
_RUNNING, _KEYS, _SORTED = 2, 3, 4
_ROUNDING = 5e-7
_LOW_HALF = 2**32 - 1
# The limit that each attempt lifts. The last also lifts the one before it.
_ATTEMPTS = (verdicts.ADMITTED, verdicts.CONSTRAINT, verdicts.MIN_CHILD_WEIGHT, verdicts.MIN_ROWS)


class LibrarySearch(Struct):
    """The first fields are those of `LibraryRules`.

    is_plain : whether `gains.best_plain` gives the gains of numeric splits
    counts_rows : whether `count_rows` must replace the estimates
    max_row_hess : the largest hessian of any row
    has_bin : by bin
    steps, is_open : by place in `forced`: each node's step, and the features that it could split
    """

    min_rows: int
    cat_smooth: float
    cat_l2: float
    min_group_rows: int
    path_smooth: float
    skips_refused_features: bool
    runs: Runs
    row_sets: RowSets
    forced: ForcedSplits
    force: Hook
    count_rows: Hook
    is_plain: bool
    counts_rows: bool
    max_row_hess: float
    is_one_hot: Bools = array(bool)
    has_bin: Bools = array(bool)
    steps: Doubles = array(np.float64)
    is_open: Bools = array(bool, 2)
    scratch: Longs = array(np.int64, 3)

    def __init__(
        self, rules: LibraryRules, forced: ForcedSplits, row_sets: RowSets, max_cat_to_onehot: int
    ) -> None:
        runs, cuts = forced.runs, forced.runs.batch.nodes.cuts
        has_bin, n_bins = np.ones(len(cuts.values), bool), np.diff(cuts.offsets)
        for feature, codes in rules.binned_codes.items():
            own = slice(*cuts.offsets[feature : feature + 2])
            has_bin[own], n_bins[feature] = np.isin(cuts.values[own], codes), len(codes)
        super().__init__(
            **{name: value for name, value in vars(rules).items() if name in self.fields},
            runs=runs,
            row_sets=row_sets,
            forced=forced,
            force=force_splits.on(forced),
            is_one_hot=n_bins < max_cat_to_onehot,
            has_bin=has_bin,
            scratch=np.empty((len(runs.scores), _SORTED + 1, runs.line_cells), np.int64),
        )
        self._rules, self._can_count = rules, False

    def count_rows_in(self, page: Struct) -> None:
        """Without one dense page, rows are estimated."""
        if self.min_rows > 1 and not self._rules.estimates_rows:
            self.count_rows, self._can_count = _count_rows.on(page), True

    def start(self, hessians: Floats) -> None:
        """Prepare for the trees that `forced` has taken."""
        nodes, n_nodes = self.runs.batch.nodes, len(self.forced.left)
        rules = nodes.rules
        self.is_plain = not (self.path_smooth or rules.is_monotone or rules.max_delta_step)
        self.steps = np.zeros(n_nodes)
        self.is_open = np.zeros((n_nodes, nodes.cuts.n_features), bool)
        if self._can_count:  # With equal hessians the estimates are exact.
            self.max_row_hess = float(hessians.max())
            self.counts_rows = bool(hessians.min() < self.max_row_hess)

    def restore_steps(self, grown: GrownTrees, has_newton_leaves: bool) -> None:
        """Replace the weights and values that glassboost's rules gave."""
        grown.weights[:, 0] = self.steps
        if has_newton_leaves:
            grown.values[:, 0] = self.steps * grown.eta
        if self._rules.zeroes_stumps:
            grown.values[grown.starts[:-1][np.diff(grown.starts) == 1]] = 0


@inline
def _place(search: LibrarySearch, slot: int) -> int:
    nodes = search.runs.batch.nodes
    return search.forced.starts[nodes.table[slot].tree] + id_of(nodes, slot)


@inline
def _step(search: LibrarySearch, grad: float, hess: float, n_rows: int, above: float) -> float:
    """Return the step before monotone bounds. `hess` includes any `cat_l2`."""
    own = free_weight(grad, hess, 0.0, search.runs.batch.nodes.rules)
    if search.path_smooth > 0:
        return (own * n_rows + above * search.path_smooth) / (n_rows + search.path_smooth)
    return own


@inline
def _score(search: LibrarySearch, grad: float, hess: float, taken: float) -> float:
    rules = search.runs.batch.nodes.rules
    return -(2 * shrunk(grad, rules) + (hess + rules.reg_lambda) * taken) * taken


@subroutine
def _evaluate(
    search: LibrarySearch, slot: int, feature: int, left: Longs, n_left: int, limits: Limits
) -> tuple[float, float, float]:
    """Return a split's gain, and the steps of its children. `left` is (2,)."""
    nodes = search.runs.batch.nodes
    node, total = nodes.table[slot], nodes.sums[slot, 0]
    scales, is_categorical = nodes.scales[node.tree, 0], nodes.is_categorical[feature]
    grad, hess = total[0] / scales[0], total[1] / scales[1]
    own = free_weight(grad, hess, 0.0, nodes.rules)
    if node.depth and search.path_smooth > 0:
        own = search.steps[_place(search, slot)]
    unsplit = own if is_categorical else _step(search, grad, hess, node.n_rows, own)
    extra = search.cat_l2 if is_categorical and not search.is_one_hot[feature] else 0.0
    left_grad, left_hess = left[0] / scales[0], left[1] / scales[1] + extra
    right_grad = (total[0] - left[0]) / scales[0]
    right_hess = (total[1] - left[1]) / scales[1] + extra
    left_step = _step(search, left_grad, left_hess, n_left, own)
    right_step = _step(search, right_grad, right_hess, node.n_rows - n_left, own)
    lower, upper = float(limits.lower), float(limits.upper)
    left_step = min(max(left_step, lower), upper)
    right_step = min(max(right_step, lower), upper)
    after = _score(search, left_grad, left_hess, left_step)
    after += _score(search, right_grad, right_hess, right_step)
    return after - _score(search, grad, hess, unsplit), left_step, right_step


@inline
def _estimate_rows(runs: Runs, slot: int, run: int, running: Longs) -> None:
    nodes, sums = runs.batch.nodes, runs.sums[0, run:]
    per_hess, total = nodes.table[slot].n_rows / max(nodes.sums[slot, 0, 1], 1), 0
    running[0] = 0
    for i in range(signed(runs.bins[unsigned(run)])):
        total += int((sums[i + 1, 1] - sums[i, 1]) * per_hess + 0.5)
        running[i + 1] = total


@step
def _count_rows(
    page: Dense, search: LibrarySearch, seat: int, slot: int, feature: int, run: int
) -> int:
    runs, spans, codes = search.runs, search.row_sets.spans, page.by_column[feature]
    rows = search.row_sets.rows[runs.batch.nodes.table[slot].tree]
    by_bin, running = search.scratch[seat, _KEYS], search.scratch[seat, _RUNNING]
    for code in range(runs.slot_offsets[feature + 1] - runs.slot_offsets[feature]):
        by_bin[code] = 0
    for shard in range(len(spans)):
        for row in rows[spans[shard, slot, FITTED, START] : spans[shard, slot, FITTED, STOP]]:
            by_bin[codes[row]] += 1
    for i in range(signed(runs.bins[run])):
        running[i + 1] = running[i] + by_bin[runs.bins[run + 1 + i]]
    return 0


@inline
def _list_numeric(search: LibrarySearch, seat: int, slot: int, run: int) -> None:
    """A scan counts the side that has no missing values, and gives the other side the rest."""
    runs, scratch = search.runs, search.scratch[seat]
    second, count = line_start(runs, seat, SECOND_SCAN), signed(runs.bins[unsigned(run)])
    list_missing_left(runs, runs.batch.nodes.sums[slot], run, second, False)
    running = scratch[_RUNNING]
    rest = runs.batch.nodes.table[slot].n_rows - running[count]
    uncounted = 0 if runs.bins[second] else rest
    for i in range(count):
        scratch[0, i] = running[i + 1] + uncounted
    for i in range(signed(runs.bins[second])):
        scratch[1, i] = running[count - 1 - i] + rest


@inline
def _sort_codes(search: LibrarySearch, seat: int, slot: int, feature: int, run: int) -> int:
    """Put in order the cells of the codes that a split may take, and return how many they are."""
    runs, nodes, scratch = search.runs, search.runs.batch.nodes, search.scratch[seat]
    sums, scales, count = runs.sums[0, run:], nodes.scales[nodes.table[slot].tree, 0], 0
    for i in range(signed(runs.bins[run])):
        grad, hess = sums[i + 1, 0] - sums[i, 0], sums[i + 1, 1] - sums[i, 1]
        ratio = grad / scales[0] / max(hess / scales[1] + search.cat_smooth, 1e-30)
        size = signed(bits_of_float(np.float32(abs(ratio))))
        scratch[_KEYS, count] = ((-size if ratio < 0 else size) << 32) | (i + 1)
        is_common = scratch[_RUNNING, i + 1] - scratch[_RUNNING, i] >= search.cat_smooth
        has_bin = search.has_bin[nodes.bin_offsets[feature] + runs.bins[run + 1 + i]]
        count += has_bin and (is_common or search.is_one_hot[feature])
    sort_distinct(scratch[_KEYS, :count], scratch[_SORTED])
    return count


@inline
def _list_codes(
    search: LibrarySearch, seat: int, slot: int, feature: int, run: int, n_codes: int
) -> None:
    """Candidate i takes the first or last i + 1 sorted codes or, if one-hot, only code i."""
    runs, nodes, scratch = search.runs, search.runs.batch.nodes, search.scratch[seat]
    sums, total, is_one_hot = (
        runs.sums[0],
        read_pair(nodes.sums[slot], 0),
        search.is_one_hot[feature],
    )
    most = min(nodes.rules.max_cat_threshold, (n_codes + 1) // 2)
    for scan in range(2):
        line, taken, n_taken = line_start(runs, seat, FIRST_SCAN + scan), zero_pair(), 0
        runs.bins[line] = n_codes * (1 - scan) if is_one_hot else most
        for i in range(signed(runs.bins[line])):
            cell = scratch[_SORTED, n_codes - 1 - i if scan else i] & _LOW_HALF
            if is_one_hot:
                taken, n_taken = zero_pair(), 0
            taken = plus(taken, minus(read_pair(sums, run + cell), read_pair(sums, run + cell - 1)))
            n_taken += scratch[_RUNNING, cell] - scratch[_RUNNING, cell - 1]
            write_pair(sums, line + 1 + i, minus(total, taken))
            scratch[scan, i] = nodes.table[slot].n_rows - n_taken


@subroutine
def _best_of_line(
    search: LibrarySearch, slot: int, feature: int, line: int, n_lefts: Longs, lifted: int
) -> int:
    runs, nodes = search.runs, search.runs.batch.nodes
    node, total, rules = nodes.table[slot], nodes.sums[slot], nodes.rules
    min_rows = 0 if lifted == verdicts.MIN_ROWS else search.min_rows
    limits = Limits(rules.min_child_weight, node.lower, node.upper, nodes.monotone[feature])
    if lifted == verdicts.CONSTRAINT:
        limits = Limits(rules.min_child_weight, -UNBOUNDED, UNBOUNDED, 0)
    elif lifted != verdicts.ADMITTED:
        limits = Limits(0.0, node.lower, node.upper, nodes.monotone[feature])
    first, stop, scales = 0, signed(runs.bins[unsigned(line)]), nodes.scales[node.tree]
    if search.is_plain and not nodes.is_categorical[feature]:
        while first < stop and not min_rows <= n_lefts[first] <= node.n_rows - min_rows:
            first += 1
        while first < stop and not min_rows <= n_lefts[stop - 1] <= node.n_rows - min_rows:
            stop -= 1
        start = line + 1 + first
        best = gains.best_plain(runs.sums, start, stop - first, total, scales, limits, rules)
        return best if best == NO_RANK else best - first

    # A node that is too small for any split is said to be so, whatever its groups are.
    is_sorted = nodes.is_categorical[feature] and not search.is_one_hot[feature]
    group = search.min_group_rows if is_sorted and node.n_rows >= 2 * search.min_rows else 0
    best, n_left_before = NO_RANK, node.n_rows
    for i in range(stop):
        left, n_left = runs.sums[0, line + 1 + i], n_lefts[i]
        lighter = min(left[1], total[0, 1] - left[1]) / scales[0, 1]
        if min(n_left, node.n_rows - n_left) < min_rows or lighter < limits.min_hess:
            continue
        if lighter > 0 and (not group or min(n_left, n_left_before - n_left) >= group):
            n_left_before = n_left
            gain, left_step, right_step = _evaluate(search, slot, feature, left, n_left, limits)
            is_monotone = (right_step - left_step) * limits.direction >= 0
            best = max(best, rank_of(np.float32(gain), i, is_monotone))
    return best


@subroutine
def _best_of_lines(
    search: LibrarySearch, seat: int, slot: int, feature: int, first_line: int, lifted: int
) -> tuple[int, int]:
    """Return the best rank, and the line that has it."""
    best, best_line = NO_RANK, first_line
    for scan in range(2):
        line = line_start(search.runs, seat, SECOND_SCAN) if scan else first_line
        if search.runs.bins[unsigned(line)]:
            rank = _best_of_line(search, slot, feature, line, search.scratch[seat, scan], lifted)
            if rank >> 32 > best >> 32:
                best, best_line = rank, line
    return best, best_line


@inline
def _surely_has_rows(search: LibrarySearch, slot: int, line: int, rank: int) -> bool:
    nodes, left = search.runs.batch.nodes, search.runs.sums[0, line + 1 + place_of(rank), 1]
    lighter = min(left, nodes.sums[slot, 0, 1] - left) / nodes.scales[nodes.table[slot].tree, 0, 1]
    return lighter >= search.min_rows * search.max_row_hess


@inline
def _least_gain(search: LibrarySearch, slot: int) -> float:
    """A smaller gain is only the rounding of the float32 scores whose difference it is."""
    nodes = search.runs.batch.nodes
    total, scales = nodes.sums[slot, 0], nodes.scales[nodes.table[slot].tree, 0]
    score = plain_score(total[0] / scales[0], total[1] / scales[1], nodes.rules)
    return max(nodes.rules.min_gain, _ROUNDING * float(score))


@inline
def _verdict(search: LibrarySearch, slot: int, feature: int, gain: np.float32, lifted: int) -> int:
    batch, nodes = search.runs.batch, search.runs.batch.nodes
    verdict, node = lifted, nodes.table[slot]
    if gain <= _least_gain(search, slot):
        verdict = verdicts.NO_GAIN
    elif lifted == verdicts.ADMITTED and gain < nodes.rules.gamma:
        verdict = verdicts.GAMMA
    elif lifted == verdicts.ADMITTED and search.skips_refused_features:
        is_open = node.depth == 0 or search.is_open[_place(search, node.parent), feature]
        search.is_open[_place(search, slot), feature] = is_open
        verdict = verdicts.ADMITTED if is_open else verdicts.SKIPPED
    veto = batch.vetoes[slot - batch.first, feature] if len(batch.vetoes) else verdicts.ADMITTED
    # A constraint is to blame only for a split that would have gained.
    is_blamed = veto and not (veto == verdicts.CONSTRAINT and verdict >= verdicts.NO_GAIN)
    return veto if is_blamed else verdict


@inline
def _write_codes(
    search: LibrarySearch, seat: int, index: int, run: int, cells: range, split: Record
) -> None:
    """`cells` are places in the sorted order."""
    candidates = search.runs.batch.candidates
    order = candidates.orders[index, candidates.order_offsets[split.feature] :]
    split.bin, split.default_left = 0, True
    for at in cells:
        order[split.bin] = search.runs.bins[run + (search.scratch[seat, _SORTED, at] & _LOW_HALF)]
        split.bin += 1


@step
def search_feature(
    search: LibrarySearch, seat: int, slot: int, feature: int, run: int, column: int
) -> int:
    """Write a feature's best split, admitted or refused, to its column of the candidates."""
    runs, batch, nodes = search.runs, search.runs.batch, search.runs.batch.nodes
    is_categorical, first_line, n_codes = nodes.is_categorical[feature], run, 0
    best, line, lifted, is_settled = NO_RANK, run, verdicts.ADMITTED, False
    _estimate_rows(runs, slot, run, search.scratch[seat, _RUNNING])
    if is_categorical:
        n_codes = _sort_codes(search, seat, slot, feature, run)
        first_line = line_start(runs, seat, FIRST_SCAN)
    elif search.counts_rows and search.is_plain:  # Counting is slow, and often makes no difference.
        _list_numeric(search, seat, slot, run)
        best, line = _best_of_lines(search, seat, slot, feature, run, verdicts.MIN_ROWS)
        is_settled = best != NO_RANK and _surely_has_rows(search, slot, line, best)
        is_settled &= search.min_rows * search.max_row_hess >= nodes.rules.min_child_weight
    if not is_settled:
        if search.counts_rows:
            call(search.count_rows, search, seat, slot, feature, run)
        if is_categorical:
            _list_codes(search, seat, slot, feature, run, n_codes)
        else:
            _list_numeric(search, seat, slot, run)
        for lifted in _ATTEMPTS:
            if lifted != verdicts.CONSTRAINT or nodes.rules.is_monotone:
                best, line = _best_of_lines(search, seat, slot, feature, first_line, lifted)
                if best != NO_RANK and gain_of(best) > _least_gain(search, slot):
                    break
    if best == NO_RANK:
        return 0

    index, i, is_second = slot - batch.first, place_of(best), line != first_line
    split, found = batch.candidates.splits[index, column], batch.candidates.sums[index, column]
    split.feature, split.gain = feature, gain_of(best)
    split.verdict = _verdict(search, slot, feature, gain_of(best), lifted)
    present = read_pair(runs.sums[0], run + runs.bins[run])
    write_pair(found[LEFT], 0, read_pair(runs.sums[0], line + 1 + i))
    write_pair(found[MISSING], 0, minus(read_pair(nodes.sums[slot], 0), present))
    if is_categorical:
        first = i if search.is_one_hot[feature] else (n_codes - 1 - i) * is_second
        stop = n_codes if is_second else i + 1
        _write_codes(search, seat, index, run, range(first, stop), split)
    else:
        cell = run + signed(runs.bins[run]) - i if is_second else run + 1 + i
        split.bin, split.default_left = signed(runs.bins[cell]) - is_second, is_second
    return 0


@inline
def _estimate_left_rows(search: LibrarySearch, slot: int, split: Record) -> int:
    """Count a forced split's left side as the scan that found it did."""
    runs, nodes, running = search.runs, search.runs.batch.nodes, search.scratch[0, _RUNNING]
    run, n_left = buffer_start(runs, slot) + runs.slot_offsets[split.feature], 0
    write_routes(nodes, slot, search.forced.goes_left)
    _estimate_rows(runs, slot, run, running)
    for i in range(signed(runs.bins[run])):
        n_left += (running[i + 1] - running[i]) * search.forced.goes_left[runs.bins[run + 1 + i]]
    is_counted = not split.default_left and nodes.split_sums[slot, MISSING, 0, 1] != 0
    return n_left if is_counted else n_left + nodes.table[slot].n_rows - running[runs.bins[run]]


@step
def force_and_measure(search: LibrarySearch) -> int:
    """Force the batch's splits, and give them the library's gains and steps."""
    call(search.force)
    batch, nodes = search.runs.batch, search.runs.batch.nodes
    for slot in range(batch.first, batch.stop):
        node, split = nodes.table[slot], nodes.splits[slot]
        start, scales = search.forced.starts[node.tree], nodes.scales[node.tree, 0]
        if node.depth == 0:
            grad, hess = nodes.sums[slot, 0, 0] / scales[0], nodes.sums[slot, 0, 1] / scales[1]
            search.steps[start] = free_weight(grad, hess, 0.0, nodes.rules)
        if node.left_id >= 0:
            n_left = _estimate_left_rows(search, slot, split) if search.path_smooth > 0 else 0
            left, limits = nodes.split_sums[slot, LEFT, 0], Limits(0.0, node.lower, node.upper, 0)
            found = _evaluate(search, slot, signed(split.feature), left, n_left, limits)
            split.gain = batch.candidates.splits[slot - batch.first, split.feature].gain = found[0]
            search.steps[start + node.left_id] = found[1]
            search.steps[start + node.left_id + 1] = found[2]
            search.is_open[_place(search, slot), split.feature] = True
    return 0
