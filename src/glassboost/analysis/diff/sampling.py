"""Stage `sampling`: the rows and columns that each tree and node drew."""

from glassboost.analysis.diff import cells
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.gradients import unexplained
from glassboost.analysis.diff.parameters import COLUMN_SHARES, Changes
from glassboost.analysis.diff.sides import Row, Side, are_in_same_order
from glassboost.analysis.diff.trees import Node, Pair, Walk
from glassboost.analysis.diff.wording import joined


def compare_draws(
    a: Side, b: Side, iteration: int, trees: tuple[int, int], walk: Walk
) -> Divergence | None:
    """`trees` are the numbers of two paired trees, and `walk` is their comparison."""
    x, y = (
        side.in_round("trees", iteration).slice(tree, 1).to_pylist()[0]
        for side, tree in zip((a, b), trees, strict=True)
    )
    if x["sample_digest"] != y["sample_digest"] or x["n_sampled_rows"] != y["n_sampled_rows"]:
        return _rows(a, b, x, y)
    if x["columns_digest"] != y["columns_digest"]:
        return _tree_columns(a, b, x, y)
    for pair in walk.visited:
        digests = [node["undrawn_digest"] for node in pair]
        if digests[0] != digests[1] and None not in digests and all(map(_is_evaluated, pair)):
            return _node_columns(a, b, x, y, pair)
    return None


def _is_evaluated(node: Node) -> bool:
    return bool(node["stop_reason"] != "max_depth")


def _rows(a: Side, b: Side, x: Row, y: Row) -> Divergence:
    iteration, tree = x["iteration"], x["tree"]
    changes = Changes(a, b, iteration)
    is_drawn = min(changes.value("subsample", side) for side in (a, b)) < 1
    suspects = ["subsample", "sampling_method", *["seed"] * is_drawn]
    summaries = a.in_round("summaries", iteration).to_pylist()
    if any(row["quantity"] == "hessian" and row["n_negative"] for row in summaries):
        suspects.append("negative_hessian")
    blamed = changes.among([*suspects, *["num_parallel_tree"] * (tree != y["tree"])])
    why = changes.in_b(blamed)
    if is_drawn and not are_in_same_order(a, b):
        why += " B has the same rows in another order, and rows are drawn by their number."
    parts = [
        f"The tree is fitted on other rows: A samples {x['n_sampled_rows']:,} of "
        f"{a.dataset['n_rows']:,}, and B {y['n_sampled_rows']:,}.",
        cells.changed_rows(a, b, "sample", iteration, tree) if tree == y["tree"] else "",
        why.strip() or unexplained(a, b),
    ]
    cause = " ".join(filter(None, parts))
    return Divergence("sampling", iteration, tree, cause=cause, parameters=blamed)


def _tree_columns(a: Side, b: Side, x: Row, y: Row) -> Divergence:
    parts = [
        f"The tree samples other columns: A has {x['n_columns']:,} of {a.schema.n_columns:,}, "
        f"and B {y['n_columns']:,}."
    ]
    names: list[str] = []
    if x["columns"] is not None and y["columns"] is not None:
        for side, own, others in ((a, x, y), (b, y, x)):
            only = [a.schema.name(at) for at in sorted({*own["columns"]} - {*others["columns"]})]
            parts += [f"Only {side.name} has {joined(only)}."] * bool(only)
            names += only
    blamed, why = _blame_columns(a, b, x, y, COLUMN_SHARES[:1])
    cause, feature = " ".join([*parts, why]), next(iter(names), None)
    return Divergence("sampling", x["iteration"], x["tree"], None, feature, cause, (), blamed)


def _node_columns(a: Side, b: Side, x: Row, y: Row, pair: Pair) -> Divergence:
    n_a, n_b = (a.schema.n_columns - node["n_undrawn"] for node in pair)
    parts = [
        f"The node samples other columns: A has {n_a:,} of {a.schema.n_columns:,}, and B {n_b:,}."
    ]
    feature = None
    if not any(node.is_leaf for node in pair) and pair[0]["feature"] != pair[1]["feature"]:
        feature = pair[0].feature_name
        parts.append(f"A then splits on {feature}, and B on {pair[1].feature_name}.")
    blamed, why = _blame_columns(a, b, x, y, COLUMN_SHARES[1:])
    place = x["iteration"], x["tree"], pair[0].id
    return Divergence("sampling", *place, feature, " ".join([*parts, why]), pair[0].path, blamed)


def _blame_columns(
    a: Side, b: Side, x: Row, y: Row, shares: tuple[str, ...]
) -> tuple[tuple[str, ...], str]:
    changes = Changes(a, b, x["iteration"])
    blamed = changes.among([*shares, "seed", *["num_parallel_tree"] * (x["tree"] != y["tree"])])
    otherwise = "The seed and the shares are equal, which leaves the matrices' feature_weights."
    return blamed, changes.in_b(blamed) or otherwise
