"""Faults in which rows there are: shared between sets, or nearly all of one class."""

import math
from typing import Any

import numpy as np

from glassboost.analysis.doctor.case import BINARY, Case, Row
from glassboost.analysis.doctor.chance import DEVIATIONS, rate_deviations
from glassboost.analysis.doctor.findings import Finding, rounded
from glassboost.foundation.arrays import Array, Doubles

# At 20 to 1, always naming the common class is right in 95% of the rows.
RARE_RATIO = 20


def train_valid_overlap(case: Case) -> Finding | None:
    if not case.held_out:
        for name in case.trace.manifest["eval_names"]:
            if "train" not in name.lower() and case.dataset(name)["n_rows"]:
                return _overlap(case, name, case.n_rows, "It is the training set itself.")
    for name in case.require_held_out():
        for overlap in case.trace.select("overlaps", dataset=name).to_pylist():
            if sign := _beyond_chance(case, case.dataset(name)["n_rows"], overlap):
                return _overlap(case, name, overlap["n_same_rows"], sign)
    return None


def _beyond_chance(case: Case, n_rows: int, overlap: Row) -> str | None:
    """In a fair split, a held-out row has a twin in training as often as a training row has."""
    n_twins, n_copies = overlap["n_same_features"], overlap["n_same_rows"]
    usual, n_sampled = overlap["repeated_in_training"], min(case.n_rows, 65_536)
    # Twins come in pairs, which doubles the variance of their count.
    deviations = rate_deviations(n_twins, n_rows, usual * n_sampled, n_sampled / 2)
    excess = n_twins / n_rows - usual
    # The rows of a query have their twins together, which the standard error does not allow for.
    least = max(0.01, usual / 10 if case.dataset()["n_groups"] else 0)
    if deviations > DEVIATIONS and min(excess, n_copies / n_rows) > least:
        return f"A fair split would give about {usual:.1%}."
    profile = case.profile()
    missing = profile["n_missing"] / case.n_rows
    commonest = np.maximum(np.nan_to_num(profile["mode_share"]) * (1 - missing), missing)
    is_rich = np.log(commonest).sum() + math.log(case.n_rows) < math.log(0.01)
    if is_rich and n_copies > max(0.25 * n_rows, 0.98 * n_twins):
        return (
            f"Of the training rows, too, {usual:.0%} are repeats, though the features are too "
            "varied for chance: rows were copied before the split."
        )
    return None


def _overlap(case: Case, name: str, n_copies: int, sign: str) -> Finding:
    n_rows = case.dataset(name)["n_rows"]
    n_copies = min(n_copies, n_rows)
    return Finding(
        "train-valid-overlap",
        "warning",
        f"{n_copies:,} of the {n_rows:,} rows of {name!r} ({n_copies / n_rows:.1%}) are training "
        f"rows, in features and label. {sign} Its scores flatter the model.",
        {"dataset": name, "n_rows": n_rows, "n_shared_rows": n_copies},
        f"Split first and copy or oversample afterwards, so that no row of {name!r} is trained on.",
        {"drop_shared_rows": name},
    )


def class_imbalance(case: Case) -> Finding | None:
    counts = np.array(case.dataset()["class_counts"], np.float64)
    if not (case.is_classification and len(counts)):
        return None
    counts = np.pad(counts, (0, max(case.params["num_class"], 2) - len(counts)))
    rare, common = int(counts.argmin()), int(counts.argmax())
    evidence: dict[str, Any] = {"class_counts": counts.astype(int), "rarest_class": rare}
    if counts[rare] == 0:
        absent = np.flatnonzero(counts == 0)
        return Finding(
            "class-imbalance",
            "error" if np.count_nonzero(counts) == 1 else "warning",
            f"No training row has class {', '.join(map(str, absent[:5]))}"
            f"{', ...' * (len(absent) > 5)}, so the model will never predict it.",
            evidence,
            "Split the data by class, so that training gets rows of each; or number the classes "
            "from 0 without gaps, and set num_class to match.",
        )
    masses = _class_masses(case, counts)
    if counts[common] < RARE_RATIO * counts[rare] or masses[common] < RARE_RATIO * masses[rare]:
        return None
    ratio = masses[common] / masses[rare]
    if case.objective in BINARY[:2]:
        scale = rounded(case.params["scale_pos_weight"] * masses[0] / masses[1])
        action = f"set scale_pos_weight={scale:g} and max_delta_step=1"
        fix: dict[str, Any] = {"params": {"scale_pos_weight": scale, "max_delta_step": 1.0}}
    else:
        action = f"weight each row by the inverse of its class's share ({ratio:.0f} to 1 here)"
        fix = {"class_weights": masses.mean() / masses}
    return Finding(
        "class-imbalance",
        "warning",
        f"Class {rare} has {counts[rare]:,.0f} of {counts.sum():,.0f} training rows "
        f"({counts[rare] / counts.sum():.2%}), and class {common} outweighs it {ratio:,.0f} times. "
        "The model will seldom predict it, and accuracy will not show that.",
        evidence | {"ratio": ratio},
        f"To find the rare class, {action}, and judge by aucpr. If you need true probabilities, "
        "leave the weights, and lower the threshold of the decision instead.",
        fix,
    )


def _class_masses(case: Case, counts: Doubles) -> Doubles:
    """Return (classes,): what each class weighs in the loss, up to a common factor."""
    masses: Array = counts.copy()
    if case.role("weight"):
        bins = case.calibration(None)
        kept = bins["output"] >= 0
        masses = np.bincount(bins["output"][kept], (bins["weight"] * bins["mean_label"])[kept])
        if len(masses) == 1:
            masses = np.array([bins["weight"].sum() - masses[0], masses[0]])
    if case.objective in BINARY[:2]:
        masses[1] *= case.params["scale_pos_weight"]
    return np.maximum(masses, 1e-300)
