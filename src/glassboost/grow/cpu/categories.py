"""The candidate splits of a categorical feature. `search.py` says which they are.

Codes are sorted stably by weight. Most are absent from a deep node: they weigh 0, like those that
are too light, and a candidate that adds one only repeats the candidate before it. So only the
node's own codes are sorted and listed, each with its place in the order of all codes.

In a vector tree a code has a weight for each output. As in XGBoost 3.4, it is sorted by their dot
product with the node's own weights. If those are all 0, it is sorted by the first output.
"""

import numpy as np

from glassboost.foundation.arrays import Array, Bools, Doubles, Longs
from glassboost.foundation.intrinsics import bits_of_float, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import minus, plus, read_pair, write_pair, zero_pair
from glassboost.foundation.sorting import sort_distinct
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.cpu.runs import FIRST_SCAN, SECOND_SCAN, Runs, line_start
from glassboost.grow.nodes import Candidates
from glassboost.grow.rules import free_weight

# The rows of a seat's scratch. A key's high half is a weight or a place, and its low half a cell.
_WEIGHTED, _UNWEIGHTED, _SORTED, _PLACED = range(4)
_LOW_HALF = 2**32 - 1


class Categories(Struct):
    """keys, marks : each seat's scratch. The marks are all false between calls.
    n_weighted : (seats, 2 or more), how many codes have a weight, and how many a negative one
    """

    runs: Runs
    keys: Longs = array(np.int64, 3)
    n_weighted: Longs = array(np.int64, 2)
    marks: Bools = array(bool, 2)

    def __init__(self, runs: Runs, n_seats: int) -> None:
        super().__init__(
            runs=runs,
            keys=np.empty((n_seats, 4, runs.line_cells), np.int64),
            n_weighted=np.empty((n_seats, 16), np.int64),
            marks=np.zeros((n_seats, runs.line_cells + 64), bool),
        )


@inline
def _own_sums(sums: Longs, cell: int) -> Array:
    return minus(read_pair(sums, cell), read_pair(sums, cell - 1))


@inline
def _list_one_hot(runs: Runs, slot: int, run: int, n_bins: int, line: int) -> None:
    """An absent code has a candidate too: it sends only the missing values right."""
    last = run + runs.bins[run]
    for output in range(len(runs.sums)):
        sums, total, cell = (
            runs.sums[output],
            read_pair(runs.batch.nodes.sums[slot], output),
            run + 1,
        )
        for code in range(n_bins):
            own = zero_pair()
            if cell <= last and runs.bins[cell] == code:
                own, cell = _own_sums(sums, cell), cell + 1
            write_pair(sums, line + 1 + 2 * code, minus(total, own))
            write_pair(sums, line + 2 + 2 * code, minus(read_pair(sums, last), own))
    runs.bins[line] = 2 * n_bins


@inline
def _weigh_vectors(runs: Runs, slot: int, run: int, out: Doubles) -> None:
    """Write the dot product of each code in a run."""
    nodes, count = runs.batch.nodes, runs.bins[run]
    total, scales, rules = nodes.sums[slot], runs.scales[nodes.table[slot].tree], nodes.rules
    has_direction = False
    for output in range(len(total)):
        grad, hess = total[output, 0] / scales[output, 0], total[output, 1] / scales[output, 1]
        has_direction |= np.float32(free_weight(grad, hess, 0.0, rules)) != 0
    for i in range(count):
        out[i] = 0
    for output in range(len(total) if has_direction else 1):
        sums, units = runs.sums[output, run:], (1 / scales[output, 0], 1 / scales[output, 1])
        grad, hess = total[output, 0] * units[0], total[output, 1] * units[1]
        way = np.float64(np.float32(free_weight(grad, hess, 0.0, rules))) if has_direction else 1.0
        for i in range(count):
            grad = (sums[i + 1, 0] - sums[i, 0]) * units[0]
            hess = (sums[i + 1, 1] - sums[i, 1]) * units[1]
            out[i] += way * np.float32(free_weight(grad, hess, 0.0, rules))


@inline
def _place_codes(categories: Categories, seat: int, slot: int, run: int, n_bins: int) -> None:
    """Fill the _PLACED keys."""
    runs, keys = categories.runs, categories.keys[seat]
    nodes, sums = runs.batch.nodes, runs.sums[0, run:]
    scales, rules, count = runs.scales[nodes.table[slot].tree, 0], nodes.rules, runs.bins[run]
    is_vector, products = len(runs.sums) > 1, runs.scores[seat, 0]
    if is_vector:
        _weigh_vectors(runs, slot, run, products)
    n_weighted = n_negative = 0
    for i in range(count):
        if is_vector:
            weight = np.float32(products[i])
        else:
            grad = (sums[i + 1, 0] - sums[i, 0]) / scales[0]
            hess = (sums[i + 1, 1] - sums[i, 1]) / scales[1]
            weight = np.float32(free_weight(grad, hess, rules.min_child_weight, rules))
        size = signed(bits_of_float(np.float32(abs(weight))))
        keys[_WEIGHTED, unsigned(n_weighted)] = ((-size if weight < 0 else size) << 32) | (i + 1)
        place = signed(runs.bins[unsigned(run + i + 1)]) - n_weighted
        keys[_UNWEIGHTED, unsigned(i - n_weighted)] = (place << 32) | (i + 1)
        n_weighted, n_negative = n_weighted + (weight != 0), n_negative + int(weight < 0)
    sort_distinct(keys[_WEIGHTED, :n_weighted], keys[_SORTED])
    for i in range(n_weighted):
        is_positive = i >= n_negative
        place, at = i + (n_bins - n_weighted) * is_positive, i + (count - n_weighted) * is_positive
        keys[_PLACED, unsigned(at)] = (place << 32) | (keys[_SORTED, i] & _LOW_HALF)
    for i in range(count - n_weighted):
        keys[_PLACED, unsigned(n_negative + i)] = keys[_UNWEIGHTED, i] + (n_negative << 32)
    categories.n_weighted[seat, 0], categories.n_weighted[seat, 1] = n_weighted, n_negative


@step
def list_candidates(categories: Categories, seat: int, slot: int, run: int, n_bins: int) -> int:
    """Fill the seat's lines for both scans. A cell's bin is how many codes go right."""
    runs, rules = categories.runs, categories.runs.batch.nodes.rules
    if n_bins < rules.max_cat_to_onehot:
        _list_one_hot(runs, slot, run, n_bins, line_start(runs, seat, FIRST_SCAN))
        runs.bins[line_start(runs, seat, SECOND_SCAN)] = 0
        return 0
    _place_codes(categories, seat, slot, run, n_bins)
    placed = categories.keys[seat, _PLACED, : runs.bins[run]]
    most_moved = min(n_bins, rules.max_cat_threshold) - 1
    for scan in range(2):
        line = line_start(runs, seat, FIRST_SCAN + scan)
        for output in range(len(runs.sums)):
            sums, total = runs.sums[output], read_pair(runs.batch.nodes.sums[slot], output)
            gathered, count = zero_pair(), 0
            while count < len(placed):
                key = placed[unsigned(len(placed) - 1 - count if scan else count)]
                place = key >> 32
                if (n_bins - 1 - place if scan else place) >= most_moved:
                    break
                gathered, count = (
                    plus(gathered, _own_sums(sums, run + (key & _LOW_HALF))),
                    count + 1,
                )
                write_pair(sums, line + count, gathered if scan else minus(total, gathered))
                runs.bins[unsigned(line + count)] = place + 1 - scan
            runs.bins[line] = count
    return 0


@step
def write_order(
    categories: Categories, candidates: Candidates, seat: int, run: int, index: int, feature: int
) -> int:
    """Write the order of all the codes that `list_candidates` has just sorted."""
    offsets, codes = candidates.order_offsets, categories.runs.bins[run:]
    order = candidates.orders[index, offsets[feature] : offsets[feature + 1]]
    weighted, marks = categories.keys[seat, _SORTED], categories.marks[seat]
    n_weighted, n_negative = categories.n_weighted[seat, 0], categories.n_weighted[seat, 1]
    for i in range(n_weighted):
        marks[codes[unsigned(weighted[i] & _LOW_HALF)]] = True
    at, code = n_negative, 0
    while at < n_negative + len(order) - n_weighted:
        order[unsigned(at)] = code
        at, code = at + (not marks[unsigned(code)]), code + 1
    for i in range(n_weighted):
        own = codes[unsigned(weighted[i] & _LOW_HALF)]
        order[unsigned(i + (len(order) - n_weighted) * (i >= n_negative))], marks[own] = own, False
    return 0
