"""Exact SHAP values and interactions, with absent features averaged out by the nodes' covers.

On the path to a leaf, let z[j] be the share of cover that passes all the splits on feature j, and
o[j] be 1 if the row passes them, else 0. Shapley's weights are a Beta integral, so the leaf gives

    feature i    value * integral over t in (0, 1) of  P(t) g[i](t)
    pair i, j    value * integral over t in (0, 1) of  P(t) g[i](t) g[j](t) / 2

where f[j] = z[j] + (o[j] - z[j]) t, P is the product of all f[j], and g[j] = (o[j] - z[j]) / f[j].
The integrands are polynomials, which Gauss-Legendre points integrate exactly. Each edge changes
one g, and is credited with that change times the sum of value * P over the leaves below it. So one
walk of a tree serves a whole tile of rows, and the rows are the lanes of vector instructions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from glassboost.data.blocks import Block, SparseBlock
from glassboost.foundation.arrays import Array, Doubles, Floats, Records
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.threads import run_row_blocks
from glassboost.model.ensemble import Model
from glassboost.model.forest import Forest, forest_for
from glassboost.model.predict import step

_TILE_ROWS = 128
_TILE_CELLS = 2**22
# Exact for 128 features on a path. On longer ones the error is far below float32's.
_MAX_POINTS = 64
# The edge into one level of the path being walked. `earlier` is the level of the last edge on the
# same column, or 0, and `latest` says that no later edge is on it. `passed` is z.
_EDGE = np.dtype(
    [(name, "i8") for name in ("place", "column", "n_children_done", "earlier", "latest")]
    + [(name, "f8") for name in ("share", "passed")]
)


def contributions(
    model: Model, block: Block, tree_range: range, n_threads: int, approximate: bool = False
) -> Floats:
    """Return (rows, outputs, features + 1). The last entry is the trees' mean, with no intercept.

    With `approximate`, a split's feature gets the change of the mean along the row's own path.
    """
    out = np.zeros((block.n_rows, model.n_outputs, model.schema.n_columns + 1), np.float32)

    def store(rows: slice, columns: Array, singles: Doubles, _: Doubles) -> None:
        out[rows, :, columns] = singles.transpose(2, 0, 1)

    out[:, :, -1] = _explain(model, block, tree_range, n_threads, store, approximate, False)
    return out


def interactions(
    model: Model, block: Block, tree_range: range, n_threads: int, approximate: bool = False
) -> Floats:
    """Return symmetric (rows, outputs, features + 1, features + 1), summing to `contributions`."""
    size = model.schema.n_columns + 1
    out = np.zeros((block.n_rows, model.n_outputs, size, size), np.float32)

    def store(rows: slice, columns: Array, singles: Doubles, halves: Doubles) -> None:
        pairs = halves + halves.transpose(0, 2, 1, 3)
        diagonal = np.arange(len(columns))
        pairs[:, diagonal, diagonal] = singles - pairs.sum(axis=2)
        out[rows, :, columns[:, None], columns] = pairs.transpose(3, 0, 1, 2)

    out[:, :, -1, -1] = _explain(model, block, tree_range, n_threads, store, approximate, True)
    return out


def _explain(
    model: Model,
    block: Block,
    tree_range: range,
    n_threads: int,
    store: Callable[[slice, Array, Doubles, Doubles], None],
    approximate: bool,
    with_pairs: bool,
) -> Doubles:
    """Hand each tile's sums to `store`, and return each output's mean."""
    forest = forest_for(model, block, tree_range)
    if "cover" in model.lacks:
        raise GlassboostError("SHAP values need the nodes' covers, which this model's file lacks.")
    flat = forest.flat
    trees = flat.trees[tree_range.start : tree_range.stop]
    columns, tile_of = _tiles(block, forest)
    means, bias = np.empty(len(flat.values)), np.zeros(model.n_outputs)
    _average(trees, flat.nodes, flat.values, flat.cover, means, bias)
    depth = int(trees["depth"].max(initial=0))
    n_points = min(min(depth, len(columns)) // 2 + 1, _MAX_POINTS)
    points, weights = np.polynomial.legendre.leggauss(n_points)
    rule = np.array([(points + 1) / 2, weights / 2])
    n_paired = len(columns) if with_pairs else 0
    cells_a_row = model.n_outputs * (len(columns) + n_paired**2) + 2 * (depth + 1) * n_points
    tile_rows = max(1, min(_TILE_ROWS, _TILE_CELLS // cells_a_row))
    arrays = (trees, flat.nodes, flat.code_sets, flat.bits)

    def explain_rows(start: int, stop: int) -> None:
        for first in range(start, stop, tile_rows):
            rows = slice(first, min(first + tile_rows, stop))
            n_rows, tile = rows.stop - first, tile_of(rows)
            singles = np.zeros((model.n_outputs, len(columns), n_rows))
            halves = np.zeros((model.n_outputs, n_paired, n_paired, n_rows))
            if approximate:
                _follow_paths(*arrays, means, tile, singles)
            else:
                path = np.zeros(depth + 1, _EDGE)
                passes = np.ones((depth + 1, n_rows))
                work = np.ones((2, depth + 1, n_points, n_rows))
                scratch = (path, passes, work[0], work[1])
                _integrate(*arrays, flat.values, flat.cover, rule, tile, *scratch, singles, halves)
            store(rows, columns, singles, halves)

    run_row_blocks(explain_rows, block.n_rows, n_threads, min_rows=_TILE_ROWS)
    return bias


def _tiles(block: Block, forest: Forest) -> tuple[Array, Callable[[slice], Floats]]:
    """Return the model's column for each of the forest's, and a maker of (columns, rows) tiles."""
    if not isinstance(block, SparseBlock):
        width = forest.n_columns
        return np.arange(width), lambda rows: block.values[rows, :width].T.astype("f4", order="C")
    columns = forest.columns  # Slot 0 lands on the entry that the bias then takes.

    def tile_of(rows: slice) -> Floats:
        indptr = block.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        owners = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        slots = forest.slots.take(block.indices[entries], mode="clip")
        known = slots < len(columns)
        tile = np.repeat(block.absent_values(columns)[:, None], len(indptr) - 1, axis=1)
        tile[slots[known], owners[known]] = block.values[entries][known]
        return tile

    return columns, tile_of


@inline
def _share(cover: Floats, parent: int, child: int) -> Any:
    return np.float64(cover[child]) / cover[parent] if cover[parent] != 0 else 0.5


@inline
def _value_index(tree: Any, place: Any, offset: int) -> Any:
    return tree.first_value + (place - np.int64(tree.root)) * tree.width + offset


@kernel
def _average(
    trees: Records, nodes: Records, values: Floats, cover: Floats, means: Doubles, bias: Doubles
) -> None:
    """Fill `means`, laid out like `values`, with the mean leaf below each node."""
    for tree in trees:
        root = np.int64(tree.root)
        for offset in range(tree.width):
            for place in range(root + tree.n_nodes - 1, root - 1, -1):
                first = np.int64(nodes[place].first_child)
                mean = np.float64(values[_value_index(tree, place, offset)])
                if first != place:
                    mean = np.float64(0)
                    for child in range(first, first + 2):
                        below = means[_value_index(tree, child, offset)]
                        mean += _share(cover, place, child) * below
                means[_value_index(tree, place, offset)] = mean
            bias[tree.output + offset] += means[tree.first_value + offset]


@kernel
def _follow_paths(
    trees: Records,
    nodes: Records,
    code_sets: Records,
    bits: Array,
    means: Doubles,
    tile: Floats,
    singles: Doubles,
) -> None:
    for tree in trees:
        for row in range(tile.shape[1]):
            place = np.int64(tree.root)
            while nodes[place].first_child != place:
                column = nodes[place].column
                child = np.int64(step(nodes[place], code_sets[place], bits, tile[column, row]))
                for offset in range(tree.width):
                    before, after = (
                        _value_index(tree, place, offset),
                        _value_index(tree, child, offset),
                    )
                    singles[tree.output + offset, column, row] += means[after] - means[before]
                place = child


@kernel
def _integrate(
    trees: Records,
    nodes: Records,
    code_sets: Records,
    bits: Array,
    values: Floats,
    cover: Floats,
    rule: Doubles,
    tile: Floats,
    path: Records,
    passes: Doubles,
    products: Doubles,
    sums: Doubles,
    singles: Doubles,
    halves: Doubles,
) -> None:
    """Walk each tree depth first, once for each of its outputs.

    rule : (2, points), Gauss-Legendre points and weights
    passes : (levels, rows), o of the edge into each level; 1 at level 0
    products, sums : (levels, points, rows), P at each level (1 at level 0), and value * P below it
    singles : (outputs, columns, rows), added to
    halves : (outputs, columns, columns, rows), added to; a pair's value is [i, j] + [j, i]
    """
    n_rows = tile.shape[1]
    for tree in trees:
        for offset in range(tree.width if tree.depth else 0):
            path[0].place, path[0].n_children_done, path[0].passed = tree.root, 0, 1.0
            level, output = 0, tree.output + offset
            while level or path[0].n_children_done < 2:
                place = path[level].place
                node, code_set = nodes[place], code_sets[place]
                if node.first_child == place or path[level].n_children_done == 2:
                    _credit_edge(path, level, rule, passes, sums, singles[output], halves[output])
                    level -= 1
                    continue
                child = np.int64(node.first_child) + path[level].n_children_done
                level += 1
                earlier = _extend_path(path, level, child, node.column, _share(cover, place, child))
                for row in range(n_rows):
                    taken = np.int64(step(node, code_set, bits, tile[node.column, row]))
                    passes[level, row] = passes[earlier, row] if taken == child else 0.0
                is_leaf = nodes[child].first_child == child
                value = values[_value_index(tree, child, offset)] if is_leaf else 0.0
                _multiply_in(path, level, rule[0], passes, products, sums, value)


@inline
def _extend_path(path: Records, level: int, place: int, column: int, share: float) -> int:
    earlier = level - 1
    while earlier and path[earlier].column != column:
        earlier -= 1
    path[level - 1].n_children_done += 1
    path[earlier].latest = 0
    edge = path[level]
    edge.place, edge.column, edge.n_children_done = place, column, 0
    edge.earlier, edge.latest = earlier, 1
    edge.share, edge.passed = share, path[earlier].passed * share
    return earlier


@inline
def _multiply_in(
    path: Records,
    level: int,
    points: Doubles,
    passes: Doubles,
    products: Doubles,
    sums: Doubles,
    value: float,
) -> None:
    """Replace the column's factor f in P. A row passes still, fails here, or has failed before."""
    edge = path[level]
    earlier, passed, share = edge.earlier, edge.passed, edge.share
    for point in range(len(points)):
        t = points[point]
        old_factor = path[earlier].passed * (1 - t) + t
        passing, failing = (passed * (1 - t) + t) / old_factor, passed * (1 - t) / old_factor
        for row in range(passes.shape[1]):
            ratio = failing if passes[earlier, row] else share
            product = products[level - 1, point, row] * (passing if passes[level, row] else ratio)
            products[level, point, row] = product
            sums[level, point, row] = value * product


@inline
def _g_of_passing_row(passed: float, t: float) -> float:
    return (1 - passed) / (passed * (1 - t) + t)


@inline
def _credit_edge(
    path: Records,
    level: int,
    rule: Doubles,
    passes: Doubles,
    sums: Doubles,
    singles: Doubles,
    halves: Doubles,
) -> None:
    """Credit the edge into `level`, whose sum is complete, and take it off the path."""
    edge, rows = path[level], range(passes.shape[1])
    earlier, column = edge.earlier, edge.column
    for point in range(rule.shape[1]):
        t, weight = rule[0, point], rule[1, point]
        old_g, g_of_failing_row = _g_of_passing_row(path[earlier].passed, t), -1 / (1 - t)
        passing = weight * (_g_of_passing_row(edge.passed, t) - old_g)
        failing = weight * (g_of_failing_row - old_g)
        credit = sums[level, point]
        for row in rows:
            sums[level - 1, point, row] += credit[row]
        for row in rows:
            credit[row] *= passing if passes[level, row] else failing * passes[earlier, row]
            singles[column, row] += credit[row]
        for other in range(1, level if len(halves) else 0):
            if path[other].latest:
                g, pair = (
                    _g_of_passing_row(path[other].passed, t),
                    halves[column, path[other].column],
                )
                for row in rows:
                    pair[row] += credit[row] * 0.5 * (g if passes[other, row] else g_of_failing_row)
    path[earlier].latest = 1
