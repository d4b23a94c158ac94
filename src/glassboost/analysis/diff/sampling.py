"""Stage `sampling`: the rows and columns that each tree and node drew, compared by digests."""

from glassboost.analysis.diff import cells
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.matching import NodePair, TreeMatch
from glassboost.analysis.diff.parameters import COLUMN_SHARES
from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.stored_sums import different_gradients
from glassboost.analysis.diff.wording import joined, paragraph
from glassboost.analysis.view import Certainty, Row, RunView

_BY_FEATURE_WEIGHTS = "The seed and colsample_* are equal, so the matrices' feature_weights differ."
_BY_TRAINER = (
    "The seed and the shares are equal, so the two drew in different ways: by their release, their "
    "tree_method or their feature_weights."
)


def compare_samples(rounds: RoundPair) -> Divergence | None:
    if not rounds.is_exact:
        return _compare_recovered_samples(rounds) if rounds.has_stored_stats else None
    for match in rounds.matches:
        x, y = rounds.tree_rows(match)
        if rounds.sampled_other_rows(match):
            return _different_rows(rounds, match, x, y)
        if x["columns_digest"] != y["columns_digest"]:
            return _different_tree_columns(rounds, match, x, y)
        for pair in match.pairs:
            # A node at max_depth is not searched, so it draws no columns.
            are_searched = all(node.stop_reason != "max_depth" for node in pair)
            if are_searched and pair[0].undrawn_digest != pair[1].undrawn_digest:
                return _different_node_columns(rounds, match, pair)
    return None


def _compare_recovered_samples(rounds: RoundPair) -> Divergence | None:
    """Compare the samples that replays have recovered.

    Other libraries take all their draws from one stream. So once two trees differ, the later draws
    may differ for that reason alone.
    """
    if not (rounds.knows_rows and rounds.has_same_layout) or different_gradients(rounds):
        return None
    knows_columns = all(map(_knows_columns, rounds.runs))
    for match in rounds.matches:
        x, y = rounds.tree_rows(match)
        if rounds.sampled_other_rows(match):
            return _different_rows(rounds, match, x, y)
        if knows_columns and x["columns_digest"] != y["columns_digest"]:
            return _different_tree_columns(rounds, match, x, y)
        for pair in sorted(match.pairs, key=lambda pair: pair[0].id):
            are_split = not (pair[0].is_leaf or pair[1].is_leaf)
            if knows_columns and are_split and pair[0].undrawn_digest != pair[1].undrawn_digest:
                return _different_node_columns(rounds, match, pair)
            if pair in match.mismatches:
                return None
    return None


def _knows_columns(run: RunView) -> bool:
    if run.replay is None or run.certainty("columns") is Certainty.VERIFIED:
        return True
    return not (run.is_unknown("columns") or any(map(run.was_inferred, COLUMN_SHARES)))


def _without_parameter(rounds: RoundPair) -> str:
    return _BY_FEATURE_WEIGHTS if rounds.is_exact else _BY_TRAINER


def _blame(rounds: RoundPair, match: TreeMatch, suspects: list[str]) -> tuple[str, ...]:
    if match.indices[0] != match.indices[1]:  # A tree's draws depend on its number.
        suspects = [*suspects, "num_parallel_tree"]
    return rounds.changes.among(suspects)


def _different_rows(rounds: RoundPair, match: TreeMatch, x: Row, y: Row) -> Divergence:
    (a, b), iteration, tree = rounds.runs, rounds.iteration, match.indices[0]
    is_sampled = min(rounds.changes.value("subsample", run) for run in (a, b)) < 1
    suspects = ["subsample", "sampling_method"]
    if is_sampled:
        suspects.append("seed")
    if a.summary("hessian", iteration).get("n_negative"):
        suspects.append("negative_hessian")
    blamed = _blame(rounds, match, suspects)
    why = rounds.changes.in_b(blamed)
    if is_sampled and not cells.are_in_same_order(a, b):
        order = "B has the same rows in another order, and rows are drawn by their number."
        why = paragraph(why, order)
    cause = paragraph(
        f"The tree is fitted on other rows: A samples {x['n_sampled_rows']:,} of {a.n_rows:,}, "
        f"and B {y['n_sampled_rows']:,}.",
        cells.changed_rows(a, b, "sample", iteration, tree) if tree == match.indices[1] else "",
        why or (rounds.changes.explain(()) if rounds.is_exact else _BY_TRAINER),
    )
    return Divergence("sampling", iteration, tree, cause=cause, parameters=blamed)


def _different_tree_columns(rounds: RoundPair, match: TreeMatch, x: Row, y: Row) -> Divergence:
    schema = rounds.a.schema
    parts = [
        f"The tree samples other columns: A has {x['n_columns']:,} of {schema.n_columns:,}, "
        f"and B {y['n_columns']:,}."
    ]
    feature = None
    if x["columns"] is not None and y["columns"] is not None:
        for name, own, others in (("A", x, y), ("B", y, x)):
            if only := [schema.name(at) for at in sorted({*own["columns"]} - {*others["columns"]})]:
                parts.append(f"Only {name} has {joined(only)}.")
                feature = feature or only[0]
    blamed = _blame(rounds, match, [COLUMN_SHARES[0], "seed"])
    cause = paragraph(*parts, rounds.changes.in_b(blamed) or _without_parameter(rounds))
    place = rounds.iteration, match.indices[0]
    return Divergence("sampling", *place, feature=feature, cause=cause, parameters=blamed)


def _different_node_columns(rounds: RoundPair, match: TreeMatch, pair: NodePair) -> Divergence:
    (x, y), n_columns = pair, rounds.a.schema.n_columns
    parts = [
        f"The node samples other columns: A has {n_columns - x.n_undrawn:,} of {n_columns:,}, "
        f"and B {n_columns - y.n_undrawn:,}."
    ]
    feature = None
    if not (x.is_leaf or y.is_leaf) and x.feature != y.feature:
        feature = x.feature_name
        parts.append(f"A then splits on {feature}, and B on {y.feature_name}.")
    blamed = _blame(rounds, match, [*COLUMN_SHARES[1:], "seed"])
    cause = paragraph(*parts, rounds.changes.in_b(blamed) or _without_parameter(rounds))
    place = rounds.iteration, match.indices[0], x.id
    return Divergence("sampling", *place, feature, cause, x.path, blamed)
