"""Ways in which an evaluation set is not what the model was trained for."""

import math

import numpy as np

from glassboost.analysis.doctor.case import Case
from glassboost.analysis.doctor.chance import RISK
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError
from glassboost.foundation.arrays import Bools, Doubles
from glassboost.foundation.errors import listing

# The distance between two normal distributions a quarter of a deviation apart.
_NOTABLE_DISTANCE = 0.1


def sparse_zero_mismatch(case: Case) -> Finding | None:
    for name in case.require_held_out():
        for dense, sparse in ((None, name), (name, None)):
            features = np.flatnonzero(_zeros_became_missing(case, dense, sparse))
            if not len(features):
                continue
            n_zero, n_missing = case.profile(dense)["n_zero"], case.profile(sparse)["n_missing"]
            features = features[np.argsort(-n_zero[features], kind="stable")]
            names, top = case.names(features), features[0]
            with_zeros, without = _title(dense), _title(sparse)
            how = "a sparse matrix" if case.dataset(sparse)["is_sparse"] else "missing=0"
            return Finding(
                "sparse-zero-mismatch",
                "warning",
                f"What is 0 in {with_zeros} is missing in {without}, in {listing(names)}: "
                f"{names[0]!r} has {n_zero[top]:,} zeros in the one, and no zero but "
                f"{n_missing[top]:,} missing values in the other. The two take different branches.",
                {"dataset": name, "features": names[:20], "n_features": len(names)}
                | {"n_zero": n_zero[top], "n_missing": n_missing[top]},
                f"Build both the same way. With {how}, zeros are missing: make {without} dense "
                f"with its zeros, or give {with_zeros} missing=0.",
                {"make_dense": sparse},
            )
    return None


def _zeros_became_missing(case: Case, dense: str | None, sparse: str | None) -> Bools:
    one, other = case.profile(dense), case.profile(sparse)
    n_one, n_other = case.dataset(dense)["n_rows"], case.dataset(sparse)["n_rows"]
    zero_share = one["n_zero"] / n_one
    extra_missing = other["n_missing"] / n_other - one["n_missing"] / n_one
    # The chance that none of so many expected zeros is drawn is e^-expected.
    is_expected = zero_share * min(n_one, n_other) > math.log(len(zero_share) / RISK)
    return (other["n_zero"] == 0) & is_expected & (extra_missing > zero_share / 2)


def feature_shift(case: Case) -> Finding | None:
    shares, findings = np.ones(case.schema.n_columns), []
    if case.trace.n_iterations:
        shares = case.gain_shares
    for name in case.require_held_out():
        distances, is_shifted = _distances(case, name)
        is_shifted &= ~_zeros_became_missing(case, None, name)
        is_shifted &= ~_zeros_became_missing(case, name, None)
        features = np.flatnonzero(is_shifted)
        if not len(features):
            continue
        features = features[np.lexsort((-distances[features], -(distances * shares)[features]))]
        names, top, is_used = case.names(features), features[0], shares[features].any()
        finding = Finding(
            "feature-shift",
            "warning" if is_used else "info",
            f"{names[0]!r} is distributed differently in {name!r} than in training: "
            f"{distances[top]:.0%} of the rows would have to move. {_contrast(case, name, top)}"
            + (
                f" So {'is' if len(names) == 2 else 'are'} {listing(names[1:])}."
                if names[1:]
                else ""
            )
            + ("" if is_used else " No tree uses a shifted feature."),
            {
                "dataset": name,
                "features": names[:20],
                "distances": distances[features[:20]],
                "gain_shares": shares[features[:20]],
            },
            f"Check that {names[0]!r} has one unit, coding and source in both sets. If the drift "
            f"is real, train on rows like those of {name!r}, or drop {listing(names)}.",
            {"drop_features": names},
        )
        findings.append(finding)
    return min(findings, key=lambda finding: finding.severity == "info", default=None)


def _distances(case: Case, name: str) -> tuple[Doubles, Bools]:
    """Return each feature's distance between the two sets, and whether it is a shift.

    Over the bins, with missing values last, it is Kolmogorov and Smirnov's, bounded by the DKW
    inequality; for categories it is the total variation, bounded by McDiarmid's. The rows of one
    query share many features, so a ranking set counts by its queries.
    """
    one, other = (_bin_shares(case, dataset) for dataset in (None, name))
    feature = case.columns("bin_counts", dataset=None)["feature"]
    feature = np.sort(np.concatenate([feature, np.arange(case.schema.n_columns)]))
    starts = feature.searchsorted(np.arange(case.schema.n_columns))
    described = case.dataset(), case.dataset(name)
    variance = sum(1 / (of["n_groups"] or of["n_rows"]) for of in described)
    surprise = math.log(2 * case.schema.n_columns / RISK)

    gaps = other - one
    # Each feature's gaps add up to 0, so one running sum serves them all.
    ordered = np.maximum.reduceat(np.abs(np.cumsum(gaps)), starts)
    unordered = np.add.reduceat(np.abs(gaps), starts) / 2
    is_categorical = case.schema.is_categorical
    distances = np.where(is_categorical, unordered, ordered)
    usual = np.add.reduceat(np.sqrt(np.maximum(one, other) * variance), starts) / 2
    bounds = math.sqrt(surprise * variance / 2) + is_categorical * usual
    # A few rows in a hundred can matter too, if they pile up where training had next to none.
    least = np.maximum(2 * (surprise + math.log(256)) * variance, 0.03)
    piles = np.logical_or.reduceat((gaps > least) & (other > 10 * one), starts)
    return distances, piles | (distances > np.maximum(bounds, _NOTABLE_DISTANCE))


def _bin_shares(case: Case, dataset: str | None) -> Doubles:
    """Return (bins + features,): the share of the rows in each bin, then that which is missing."""
    bins, n_missing = (
        case.columns("bin_counts", dataset=dataset),
        case.profile(dataset)["n_missing"],
    )
    if not len(bins["feature"]):
        raise NoEvidenceError("the trace does not count the rows of each bin")
    n_rows, features = case.dataset(dataset)["n_rows"], np.arange(len(n_missing))
    absent = n_rows - np.bincount(bins["feature"], bins["n_rows"], len(features))
    ends = bins["feature"].searchsorted(features, "right")
    return np.insert(bins["n_rows"].astype(np.float64), ends, absent) / n_rows


def _contrast(case: Case, name: str, feature: int) -> str:
    one, other = case.profile(), case.profile(name)
    missing = one["n_missing"][feature] / case.n_rows
    now_missing = other["n_missing"][feature] / case.dataset(name)["n_rows"]
    if abs(now_missing - missing) > 0.03:
        return f"It is missing in {now_missing:.0%} of them, against {missing:.0%}."
    if case.schema.is_categorical[feature]:
        return "Its categories have other shares."
    if case.is_private:
        return "Its values fall into other bins."
    column, word = ("p50", "median")
    if one["p50"][feature] == other["p50"][feature]:
        column, word = "p99", "99th percentile"
    return f"Its {word} is {other[column][feature]:.5g}, against {one[column][feature]:.5g}."


def offset_mismatch(case: Case) -> Finding | None:
    own = case.role("offset")
    for name in case.require_held_out():
        other = case.role("offset", name)
        means = [offset[0]["mean"] if offset else None for offset in (own, other)]
        evidence = {"dataset": name, "training_mean_offset": means[0], "mean_offset": means[1]}
        if bool(own) != bool(other):
            given, lacking = (None, name) if own else (name, None)
            return Finding(
                "offset-mismatch",
                "warning",
                f"There is a base_margin, of mean {(own or other)[0]['mean']:.4g}, in "
                f"{_title(given)} but none in {_title(lacking)}. An offset replaces the intercept, "
                "so the two are scored from different starting points.",
                evidence,
                f"Give {_title(lacking)} the same kind of base_margin.",
                {"add_offsets": lacking},
            )
        for one, two in zip(own, other, strict=False):
            # A logarithm that only one side took moves the mean by more than the offsets' spread.
            gap, spread = abs(one["mean"] - two["mean"]), min(one["std"], two["std"])
            noise = two["std"] / math.sqrt(case.dataset(name)["n_rows"])
            if gap > max(spread, 5 * noise, 0.1):
                return Finding(
                    "offset-mismatch",
                    "warning",
                    f"base_margin averages {one['mean']:.4g} in training, but {two['mean']:.4g} "
                    f"in {name!r}, which is further apart than its deviation of {spread:.3g}.",
                    evidence,
                    "Compute both the same way, on the scale of the margins: under a log link, "
                    "such as a count's, that is the logarithm of the exposure.",
                )
    return None


def _title(dataset: str | None) -> str:
    return "the training set" if dataset is None else repr(dataset)
