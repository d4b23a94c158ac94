"""Faults of the training features: values that merge, bins that blur, and columns that tell."""

import numpy as np

from glassboost.analysis.doctor.case import Case
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, Severity
from glassboost.foundation.arrays import Bools, Doubles, Longs
from glassboost.foundation.errors import listing

# A threshold is off by a quarter of a bin on average, which beyond this is under 1% of the rows.
_FEW_BINS = 32
_COARSE_LABELS = ("count:poisson", "reg:tweedie", "survival:cox", "survival:aft")


def float32_collapse(case: Case) -> Finding | None:
    profile, merges = case.profile(), case.columns("float32_merges")
    features = merges["feature"]
    if not len(features):
        return None
    names = case.names(features)
    lowest = profile["min"][features]
    offset = "its smallest value" if case.is_private else f"{float(lowest[0]):.17g}"
    before, after = merges["distinct_before"], merges["distinct_after"]
    first, second = merges["example_a"][0].item(), merges["example_b"][0].item()
    return Finding(
        "float32-collapse",
        "warning",
        f"float32 merges the {before[0]:,} distinct values of {names[0]!r} into {after[0]:,}"
        + ("." if np.isnan(first) else f": no split can part {first:.17g} from {second:.17g}.")
        + (f" The same holds for {listing(names[1:])}." if len(names) > 1 else ""),
        {"features": names, "distinct_before": before, "distinct_after": after},
        f"Subtract {offset} from {names[0]!r} before it becomes float32, in "
        "training and in scoring" + (", and likewise for the others." if len(names) > 1 else "."),
        {} if case.is_private else {"subtract": dict(zip(names, lowest.tolist(), strict=True))},
    )


def coarse_bins(case: Case) -> Finding | None:
    profile, shares = case.profile(), case.gain_shares
    if case.trace.provenance("cuts") not in ("recorded", "verified"):
        return _coarse_by_setting(case)
    n_bins = profile["n_occupied_bins"]
    is_binned = ~case.schema.is_categorical & (profile["n_distinct"] > n_bins)
    is_coarse = is_binned & (n_bins <= _FEW_BINS) & (profile["n_distinct"] >= 1.5 * n_bins)
    return _too_few_bins(case, is_coarse * shares, n_bins) or _crowded_tail(case, is_binned)


def _coarse_by_setting(case: Case) -> Finding | None:
    """A replay's cuts are stand-ins, so only a `max_bin` that is known counts."""
    max_bin = case.params["max_bin"]
    if max_bin > _FEW_BINS:
        raise NoEvidenceError("the cuts that the model was trained on are not known")
    is_coarse = ~case.schema.is_categorical & (case.profile()["n_distinct"] >= 1.5 * max_bin)
    return _too_few_bins(case, is_coarse * case.gain_shares, np.full(len(is_coarse), max_bin))


def _too_few_bins(case: Case, shares: Doubles, n_bins: Longs) -> Finding | None:
    """`shares` (features,) is the share of the gain, for those features whose bins are few."""
    top = int(shares.argmax())
    # Finer bins help only where the rows are enough to place a threshold more exactly.
    if shares.sum() < 0.2 or case.n_rows < 10 * n_bins[top] ** 2 / 4:
        return None
    features = np.argsort(-shares)[: min(np.count_nonzero(shares), 5)]
    n_distinct, settings = case.profile()["n_distinct"], {"max_bin": 256}
    is_imported = case.params["max_bin"] > _FEW_BINS
    return Finding(
        "coarse-bins",
        "warning",
        f"{case.schema.name(top)!r} has {n_bins[top]} bins for {n_distinct[top]:,} or more "
        f"distinct values. Features as coarse as that bring {shares.sum():.0%} of the gain, and no "
        "split can fall inside a bin.",
        {
            "features": case.names(features),
            "n_bins": n_bins[features],
            "n_distinct": n_distinct[features],
            "gain_share": shares.sum(),
        },
        "Give the matrix finer cuts, or none." if is_imported else "Set max_bin=256.",
        {} if is_imported else {"params": settings},
    )


def _crowded_tail(case: Case, is_binned: Bools) -> Finding | None:
    """Find a feature whose trees press against its outermost cut, with a long tail beyond it."""
    feature = int((case.gain_shares * is_binned).argmax())
    nodes, profile = case.nodes, case.profile()
    cuts = case.columns("cuts", feature=feature)["cut"][:-1]
    if not is_binned[feature] or len(cuts) < 2:
        return None
    own = nodes["is_split"] & (nodes["feature"] == feature)
    total = nodes["gain"][nodes["is_split"]].sum()
    for cut, extreme in ((cuts[-1], profile["max"][feature]), (cuts[0], profile["min"][feature])):
        share = nodes["gain"][own & (nodes["threshold"] == cut)].sum() / total
        if share < 0.02 or not abs(extreme - cut) > (cuts[-1] - cuts[0]) / 2:
            continue
        name, max_bin = case.schema.name(feature), min(16 * case.params["max_bin"], 65_535)
        if max_bin <= case.params["max_bin"] or (case.n_rows < 100 * len(cuts) and share < 0.25):
            continue
        severity: Severity = "warning" if share > 0.25 else "info"
        return Finding(
            "coarse-bins",
            severity,
            f"One bin of {name!r} holds all values from {cut:.5g} to {extreme:.5g}. Splits at its "
            f"edge bring {share:.0%} of the gain, and none can fall inside it.",
            {"features": [name], "cut": cut, "extreme": extreme, "gain_share": share},
            f"Set max_bin={max_bin}.",
            {"params": {"max_bin": max_bin}},
        )
    return None


def leakage(case: Case) -> Finding | None:
    if case.is_resumed:
        raise NoEvidenceError("the run went on from an earlier model")
    if case.schema.n_columns < 2 or case.n_rows < 100:
        return None
    explained, feature, iteration = _best_single_feature(case)
    # Classes, counts and censored times are coarser than measurements, so a leak explains less.
    has_classes = case.is_classification and bool(case.dataset()["class_counts"])
    least = 0.9
    if has_classes or case.is_ranking or case.objective in _COARSE_LABELS:
        least = 0.6 if case.gain_shares[feature] > 0.9 else 0.75
    n_isolated = _count_isolated_classes(case, feature)
    is_telling = n_isolated >= 2 or _orders_many_classes(case, feature, explained)
    if explained < least and not is_telling:
        return None
    if explained < 0.97 and not is_telling:
        case.require_root_gains()
    own, rivals = _root_gains(case, iteration, feature)
    twins = [other for other, share in rivals.items() if share > 0.8 * own]
    others = [share / explained for other, share in rivals.items() if other not in twins]
    # An honest feature that strong has strong company, or is one of several like it.
    is_alone = max(others, default=len(twins)) < (0.15 if twins else 0.4)
    # Near perfection, rivals are judged by what they leave: bins and reg_lambda cost a few percent.
    is_unrivalled = 1 - own < (1 - max(rivals.values(), default=0.0)) / 4
    if explained < 0.97 and not (is_telling or is_alone or is_unrivalled):
        return None
    names = case.names([feature, *(t for t in twins if is_alone and rivals[t] > 0.97 * own)])
    isolates = f"tells {n_isolated} classes from all others, " if n_isolated > 1 else ""
    return Finding(
        "leakage",
        "warning",
        f"{names[0]!r} alone {isolates}explains {explained:.0%} of what there is to explain, "
        f"and brings {case.gain_shares[feature]:.0%} of the gain of all trees. It may be derived "
        "from the label, or recorded after it."
        + (f" So may {listing(names[1:])}." if names[1:] else ""),
        {
            "features": names,
            "explained_share": explained,
            "gain_share": case.gain_shares[feature],
            "runner_up_root_share": max(rivals.values(), default=0.0),
        },
        f"Drop {listing(names)}, unless it is truly known at the time of prediction.",
        {"drop_features": names},
    )


def _best_single_feature(case: Case) -> tuple[float, int, int]:
    """Return the largest share of an early round's attainable gain that one feature took."""
    nodes, depth = case.nodes, case.params["max_depth"]
    # So few steps can keep only this much of a normal variable.
    ceiling = 1 - 2 / 4**depth if 1 < depth < 6 and not case.is_classification else 1
    best = 0.0, 0, 0
    for iteration in case.trace.iterations[: len(case.early_values("attainable_gain"))]:
        taken = nodes["is_split"] & (nodes["iteration"] == iteration)
        gains = np.bincount(nodes["feature"][taken], nodes["gain"][taken], case.schema.n_columns)
        share = float(gains.max() / (_attainable_gain(case, iteration) * ceiling))
        if share > best[0]:
            best = min(share, 1.0), int(gains.argmax()), iteration
    return best


def _orders_many_classes(case: Case, feature: int, explained: float) -> bool:
    """Whether one feature does most of the work for five classes or more.

    A little noise blurs neighbouring classes of a leak, so it explains far from all. But honest
    features share so many classes among them.
    """
    second, first = np.sort(case.gain_shares)[-2:]
    is_dominant = case.gain_shares[feature] == first > max(0.5, 5 * second)
    return bool(case.params["num_class"] >= 5 and explained > 0.25 and is_dominant)


def _count_isolated_classes(case: Case, feature: int) -> int:
    """Count the classes whose first tree `feature` alone makes pure.

    One split of a leak isolates only its lowest and its highest class. The trees of those between
    may start on other features, which hides the leak from the sum over all classes.
    """
    nodes, n_classes = case.nodes, case.params["num_class"]
    if n_classes < 3 or case.params["num_parallel_tree"] > 1:
        return 0
    own = nodes["is_split"] & (nodes["iteration"] == 0) & (nodes["feature"] == feature)
    gains = np.bincount(nodes["tree"][own], nodes["gain"][own], n_classes)
    return int(np.count_nonzero(gains > 0.95 * _attainable_gain(case, 0) / n_classes))


def _attainable_gain(case: Case, iteration: int) -> float:
    """Return what the trees of an early round would gain with a leaf for each of their rows."""
    nodes, at = case.nodes, iteration - case.trace.iterations.start
    n_cells = case.n_rows * case.trace.n_outputs
    # The second bound is the tighter where some rows have next to no hessian, as in a Cox model.
    gain = min(case.rounds["attainable_gain"][at], case.rounds["dispersion"][at] * n_cells)
    fitted = nodes["hess"][nodes["is_root"] & (nodes["iteration"] == iteration)].sum()
    return float(gain * fitted / (case.summary("hessian")["mean"][at] * n_cells))


def _root_gains(case: Case, iteration: int, feature: int) -> tuple[float, dict[int, float]]:
    """Return the shares of the attainable gain at a round's roots: its own, and two rivals'."""
    roots = case.columns("candidates", iteration=iteration, node=0)
    sums = np.bincount(roots["feature"], np.fmax(roots["gain"], 0), case.schema.n_columns)
    gains = sums / _attainable_gain(case, iteration)
    rivals = [int(other) for other in np.argsort(-gains)[:3] if other != feature]
    return float(gains[feature]), {other: float(gains[other]) for other in rivals}
