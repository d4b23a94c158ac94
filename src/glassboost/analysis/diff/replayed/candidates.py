"""Which thresholds and columns a trainer had to choose from, as far as its model shows."""

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import COLUMN_SHARES, Changes
from glassboost.analysis.diff.replayed.witness import Witness
from glassboost.analysis.diff.trees import Node
from glassboost.analysis.text import exact

_TRIES = {
    "exact": "tries every gap between values (exact)",
    "hist": "tries only the edges of fixed bins (hist)",
    "approx": "tries the edges of bins that it makes anew for each tree (approx)",
    None: "tries only the edges of bins (its thresholds are values, not midpoints)",
}


def other_candidates(a: Witness, b: Witness) -> Divergence | None:
    """Return how the methods or bin counts differ, if some column has values enough to show it."""
    distinct, bins = a.profiles["n_distinct"].to_numpy(), [_n_bins(side) for side in (a, b)]
    crowded = np.flatnonzero((distinct > min(bins)) & ~a.schema.is_categorical)
    if not len(crowded):
        return None
    changes = Changes(a, b)
    blamed = changes.among(["max_bin"])
    if (a.method == "exact") != (b.method == "exact"):
        cause = f"A {_TRIES[a.method]}, and B {_TRIES[b.method]}."
    elif blamed:
        cause = changes.in_b(blamed)
    else:
        return None
    name = a.schema.name(int(crowded[0]))
    cause += f" That matters, as {name} has {distinct[crowded[0]]:,} distinct values or more."
    return Divergence("cuts", feature=name, cause=cause, parameters=blamed)


def clashing_cuts(a: Witness, b: Witness) -> Divergence | None:
    """Find a threshold of each that lie too close together to be cuts of one set of even bins."""
    if {a.method, b.method} - {"hist", None} or a.meta_profiles("weight"):
        return None
    bins = max(_n_bins(a), _n_bins(b))
    for feature in sorted(a.thresholds.keys() & b.thresholds.keys()):
        profile = a.profile(feature)
        if profile["n_distinct"] <= bins or profile["mode_share"] > 0.6 / bins:
            continue  # A heavy value can bring two cuts of one set close together.
        x, y = (np.array(sorted(side.thresholds[feature])) for side in (a, b))
        gaps = np.abs(x[:, None] - y)
        close = np.argwhere((gaps > 1e-9) & (gaps < 0.3 / bins))
        if len(close) and min(np.diff(x).min(initial=1), np.diff(y).min(initial=1)) >= 0.3 / bins:
            name, (i, j) = a.schema.name(feature), close[0]
            cause = (
                f"The bins have other edges: A cuts {name} at {exact(a.thresholds[feature][x[i]])} "
                f"and B at {exact(b.thresholds[feature][y[j]])}, a fraction of one bin apart."
            )
            return Divergence("cuts", feature=name, cause=cause)
    return None


def why_it_had(side: Witness, owner: Witness, split: Node, own_tree: Node) -> str:
    """Say how `side` is known to have had the threshold of `owner`'s split, or return ""."""
    feature = split["feature"]
    if split["categories"]:
        return "every category was open to it"
    share = owner.share_below(feature, split["threshold"])
    if share in (0, 1):
        return "parting missing from present values needs no cut"
    if side.method == "exact":
        return "it tries every gap between values"
    if side.has_true_cuts:
        return "it has that cut" * (share in side.thresholds[feature])
    if side.method == "approx":  # Its cuts last for one tree.
        splits = (Node(own_tree.tree, at) for at in range(len(own_tree.tree.column("left"))))
        on_feature = [n for n in splits if not n.is_leaf and n["feature"] == feature]
        is_used = share in [side.share_below(feature, node["threshold"]) for node in on_feature]
    else:
        is_used = share in side.thresholds[feature]
    if is_used:
        return "it uses that threshold elsewhere"
    n_values = side.profile(feature)["n_distinct"]
    if n_values <= _n_bins(side) and not is_coarser(side, owner):
        return f"the column has only {n_values} values, fewer than there are bins"
    return ""


def share_in_common(side: Witness, other: Witness) -> float:
    """Return the share of `side`'s thresholds that `other` has too."""
    known = [
        share in other.thresholds[f] for f, shares in side.thresholds.items() for share in shares
    ]
    return float(np.mean(known)) if known else 1.0


def is_coarser(side: Witness, other: Witness) -> bool:
    """Whether `side` keeps to a small part of the thresholds that `other` uses."""
    counts = [sum(map(len, each.thresholds.values())) for each in (side, other)]
    n_splits = [
        sum(int((tree.left >= 0).sum()) for tree in each.trace.model.trees)
        for each in (side, other)
    ]
    return counts[0] < 0.6 * counts[1] and n_splits[0] > max(0.8 * n_splits[1], 3 * counts[0])


def draws_columns(side: Witness) -> bool:
    """With no word on it, a habit of passing over better splits that it had gives it away."""
    if min(side.params()[name] for name in COLUMN_SHARES) < 1:
        return True
    if side.trace.provenance("colsample_bytree") != "unknown" or not side.is_confirmed(0):
        return False
    return _share_passed_over(side) > 0.1


def had_column(side: Witness, node: Node, feature: int) -> bool:
    """Whether the feature is used by a node that shares this node's draw."""
    params = side.params()
    depths, features, lefts = (np.array(node.tree.column(n)) for n in ("depth", "feature", "left"))
    shares_draw = lefts >= 0
    if params["colsample_bylevel"] < 1:
        shares_draw &= depths == node["depth"]
    if params["colsample_bynode"] < 1 or side.trace.provenance("colsample_bynode") == "unknown":
        shares_draw &= np.arange(len(lefts)) == node.id
    return bool((features[shares_draw] == feature).any())


def draws_differ(a: Witness, b: Witness, iteration: int) -> bool | None:
    """Whether the two drew other columns. None if their models do not tell."""
    params, changes = a.params(), Changes(a, b)
    if changes.among((*COLUMN_SHARES, "seed")):
        return True
    if params["colsample_bytree"] < 1:
        n_drawn = max(1, int(params["colsample_bytree"] * a.schema.n_columns + 1e-6))
        # Draws for levels and nodes follow a tree's shape, and so part once the trees have.
        is_alone = min(params["colsample_bylevel"], params["colsample_bynode"]) == 1
        pairs = list(zip(a.trace.model.trees, b.trace.model.trees, strict=False))
        pairs = pairs if is_alone else pairs[: a.trace.model.iteration_indptr[iteration + 1]]
        if any(len({*x.feature[x.left >= 0], *y.feature[y.left >= 0]}) > n_drawn for x, y in pairs):
            return True
        if (
            is_alone
            and len(pairs) >= 5
            and n_drawn <= np.median([len({*x.feature[x.left >= 0]}) + 1 for x, _ in pairs])
        ):
            return False
    return False if a.trace.model.iteration_indptr[iteration] >= 2 else None


def _n_bins(side: Witness) -> float:
    if side.method == "exact":
        return np.inf
    eps = side.notes.get("xgboost_params", {}).get("sketch_eps", 0.03)
    is_by_eps = side.method == "approx" and side.version < (1, 6)
    return 1 / eps if is_by_eps else float(side.params()["max_bin"])


def _share_passed_over(side: Witness) -> float:
    """Return the share of the splits that a better one, at a threshold in use, lost to."""
    chosen, beaten = {}, set()
    for row in side.trace.candidates.slice(0, 3000).to_pylist():
        place = row["iteration"], row["tree"], row["node"]
        if row["rejected_by"] or not side.is_confirmed(row["iteration"]):
            continue
        if row["place"] == 0:
            chosen[place] = row["gain"]
        elif row["gain"] > 1.01 * chosen.get(place, np.inf):
            share = side.share_below(row["feature"], row["threshold"])
            if (
                side.method == "exact"
                or row["categories"]
                or share in side.thresholds[row["feature"]]
            ):
                beaten.add(place)
    return len(beaten) / max(len(chosen), 1)
