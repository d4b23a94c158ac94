"""Rules for an evaluation set that differs from the training set in its features or offsets."""

import math

import numpy as np

from glassboost.analysis.doctor import recorded, validation
from glassboost.analysis.doctor.chance import RISK
from glassboost.analysis.doctor.findings import Finding, NoEvidenceError, feature_names, set_title
from glassboost.analysis.text import category_name, split_test
from glassboost.analysis.view import RunView
from glassboost.analysis.view.linear import effect_shares
from glassboost.foundation.arrays import Bools, Doubles
from glassboost.foundation.errors import listing

# The smallest Kolmogorov-Smirnov distance that is reported. Two normal distributions have this
# distance if their means are a quarter of a standard deviation apart.
_NOTABLE_DISTANCE = 0.1


def sparse_zero_mismatch(run: RunView) -> Finding | None:
    if run.is_linear:  # It takes a missing value for 0.
        return None
    for name in validation.require_profiled_sets(run):
        for dense, sparse in ((None, name), (name, None)):
            features = np.flatnonzero(_zeros_became_missing(run, dense, sparse))
            if not len(features):
                continue
            n_zero, n_missing = (
                recorded.profile(run, dense)["n_zero"],
                recorded.profile(run, sparse)["n_missing"],
            )
            features = features[np.argsort(-n_zero[features], kind="stable")]
            names, top = feature_names(run, features), features[0]
            with_zeros, without = set_title(dense), set_title(sparse)
            how = "a sparse matrix" if recorded.dataset(run, sparse)["is_sparse"] else "missing=0"
            return Finding(
                "sparse-zero-mismatch",
                "warning",
                f"Values that are 0 in {with_zeros} are missing in {without}, so they can take "
                f"different branches. {names[0]!r} has {n_zero[top]:,} zeros in {with_zeros}. In "
                f"{without} it has no zeros, and {n_missing[top]:,} missing values.{_also(names)}",
                {"dataset": name, "features": names[:20], "n_features": len(names)}
                | {"n_zero": n_zero[top], "n_missing": n_missing[top]},
                f"Build both the same way. With {how}, zeros are missing: make {without} dense "
                f"with its zeros, or give {with_zeros} missing=0.",
                {"make_dense": sparse},
            )
    return None


def _zeros_became_missing(run: RunView, dense: str | None, sparse: str | None) -> Bools:
    one, other = recorded.profile(run, dense), recorded.profile(run, sparse)
    n_one, n_other = recorded.dataset(run, dense)["n_rows"], recorded.dataset(run, sparse)["n_rows"]
    zero_share = one["n_zero"] / n_one
    extra_missing = other["n_missing"] / n_other - one["n_missing"] / n_one
    # The chance that none of so many expected zeros is drawn is e^-expected.
    is_expected = zero_share * min(n_one, n_other) > math.log(len(zero_share) / RISK)
    return (other["n_zero"] == 0) & is_expected & (extra_missing > zero_share / 2)


def feature_shift(run: RunView) -> Finding | None:
    shares, findings = np.ones(run.schema.n_columns), []
    if run.trace.n_iterations and (run.has_trees or (run.is_linear and not run.is_redacted)):
        shares = effect_shares(run) if run.is_linear else recorded.gain_shares(run)
    for name in validation.require_profiled_sets(run):
        distances, is_shifted = _distances(run, name)
        is_shifted &= ~_zeros_became_missing(run, None, name)
        is_shifted &= ~_zeros_became_missing(run, name, None)
        features = np.flatnonzero(is_shifted)
        if not len(features):
            continue
        features = features[np.lexsort((-distances[features], -(distances * shares)[features]))]
        names, top, is_used = feature_names(run, features), features[0], shares[features].any()
        message = (
            f"{names[0]!r} is distributed differently in {name!r} than in training. "
            f"{_contrast(run, name, top)}{_also(names)}"
        )
        if not is_used:
            message += " The model uses no shifted feature."
        finding = Finding(
            "feature-shift",
            "warning" if is_used else "info",
            message,
            {
                "dataset": name,
                "features": names[:20],
                "distances": distances[features[:20]],
                "gain_shares": shares[features[:20]],
            },
            f"Check that {names[0]!r} has the same unit, coding and source in both sets. If the "
            f"drift is real, train on rows like those of {name!r}, or drop {listing(names)}.",
            {"drop_features": names},
        )
        findings.append(finding)
    return min(findings, key=lambda finding: finding.severity == "info", default=None)


def _distances(run: RunView, name: str) -> tuple[Doubles, Bools]:
    """Return each feature's distance between the two sets, and whether it is a shift.

    For a number, that is the Kolmogorov-Smirnov distance over the bins, with missing values last,
    and the DKW inequality bounds it. For categories it is the total variation distance, which
    McDiarmid's inequality bounds. A ranking set's size is its number of queries, because the rows
    of one query share many features.
    """
    one, other = (_bin_shares(run, dataset) for dataset in (None, name))
    feature = run.columns("bin_counts", dataset=None)["feature"]
    feature = np.sort(np.concatenate([feature, np.arange(run.schema.n_columns)]))
    starts = feature.searchsorted(np.arange(run.schema.n_columns))
    described = recorded.dataset(run), recorded.dataset(run, name)
    variance = sum(1 / (of["n_groups"] or of["n_rows"]) for of in described)
    log_inverse_risk = math.log(2 * run.schema.n_columns / RISK)

    gaps = other - one
    # Each feature's gaps add up to 0, so one cumulative sum works for all features.
    ordered = np.maximum.reduceat(np.abs(np.cumsum(gaps)), starts)
    unordered = np.add.reduceat(np.abs(gaps), starts) / 2
    is_categorical = run.schema.is_categorical
    distances = np.where(is_categorical, unordered, ordered)
    usual = np.add.reduceat(np.sqrt(np.maximum(one, other) * variance), starts) / 2
    bounds = math.sqrt(log_inverse_risk * variance / 2) + is_categorical * usual
    # A few rows in a hundred can matter too, if they fall in a bin that was nearly empty.
    least = np.maximum(2 * (log_inverse_risk + math.log(256)) * variance, 0.03)
    fills_empty_bin = np.logical_or.reduceat((gaps > least) & (other > 10 * one), starts)
    return distances, fills_empty_bin | (distances > np.maximum(bounds, _NOTABLE_DISTANCE))


def _bin_shares(run: RunView, dataset: str | None) -> Doubles:
    """Return (bins + features,): each bin's share of the rows. Missing values form a last bin."""
    bins, n_missing = (
        run.columns("bin_counts", dataset=dataset),
        recorded.profile(run, dataset)["n_missing"],
    )
    if not len(bins["feature"]):
        raise NoEvidenceError("the trace does not count the rows of each bin")
    n_rows, features = recorded.dataset(run, dataset)["n_rows"], np.arange(len(n_missing))
    absent = n_rows - np.bincount(bins["feature"], bins["n_rows"], len(features))
    ends = bins["feature"].searchsorted(features, "right")
    return np.insert(bins["n_rows"].astype(np.float64), ends, absent) / n_rows


def _contrast(run: RunView, name: str, feature: int) -> str:
    """Name the statistic that differs most between the sets, with both of its values."""
    sets = name, None
    missing, missing_in_training = (
        recorded.profile(run, each)["n_missing"][feature] / run.dataset(each)["n_rows"]
        for each in sets
    )
    if abs(missing - missing_in_training) > 0.03:
        return (
            f"It is missing in {missing:.0%} of the rows of {name!r}, and in "
            f"{missing_in_training:.0%} of the training rows."
        )
    is_categorical = run.schema.is_categorical[feature]
    shares = np.array([_own_bin_shares(run, each, feature) for each in sets])
    if not is_categorical:
        shares = shares.cumsum(axis=1)
    at = int(np.abs(shares[0] - shares[1]).argmax())
    if is_categorical:
        condition = f"The category {category_name(run.schema, feature, at)!r} is in"
    else:
        cut = run.columns("cuts", feature=feature)["cut"][at]
        test = split_test(cut, (), left=True, is_rank=run.is_redacted)
        condition = f"{run.schema.name(feature)} {test} holds for"
    return (
        f"{condition} {shares[0, at]:.0%} of the rows of {name!r}, and "
        f"{shares[1, at]:.0%} of the training rows."
    )


def _own_bin_shares(run: RunView, name: str | None, feature: int) -> Doubles:
    counts = run.columns("bin_counts", dataset=name, feature=feature)["n_rows"]
    return counts / float(run.dataset(name)["n_rows"])


def _also(names: list[str]) -> str:
    return f" The same holds for {listing(names[1:])}." if names[1:] else ""


def offset_mismatch(run: RunView) -> Finding | None:
    own = recorded.offsets(run)
    for name in validation.require_profiled_sets(run):
        other = recorded.offsets(run, name)
        means = [offset[0]["mean"] if offset else None for offset in (own, other)]
        evidence = {"dataset": name, "training_mean_offset": means[0], "mean_offset": means[1]}
        if bool(own) != bool(other):
            given, lacking = (None, name) if own else (name, None)
            return Finding(
                "offset-mismatch",
                "warning",
                f"There is a base_margin in {set_title(given)} (mean "
                f"{(own or other)[0]['mean']:.4g}) but none in {set_title(lacking)}. It replaces "
                "the intercept, so predictions for the two sets start from different values.",
                evidence,
                f"Give {set_title(lacking)} the same kind of base_margin.",
                {"add_offsets": lacking},
            )
        for one, two in zip(own, other, strict=False):
            # Forgetting the logarithm in one set moves the mean by over a standard deviation.
            gap, spread = abs(one["mean"] - two["mean"]), min(one["std"], two["std"])
            noise = two["std"] / math.sqrt(recorded.dataset(run, name)["n_rows"])
            if gap > max(spread, 5 * noise, 0.1):
                return Finding(
                    "offset-mismatch",
                    "warning",
                    f"base_margin differs between the sets: it averages {one['mean']:.4g} in "
                    f"training and {two['mean']:.4g} in {name!r}, with a standard deviation of "
                    f"{spread:.3g}.",
                    evidence,
                    "Compute both the same way, on the scale of the margins. With a log link, as "
                    "in count:poisson, that is the logarithm of the exposure.",
                )
    return None
