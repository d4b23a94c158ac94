"""What a replay may claim to know, given how its checks came out."""

from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.arrays import Records
from glassboost.errors import warn
from glassboost.replaying import checks as checking
from glassboost.replaying.inference import Account
from glassboost.trace.recorder import Recorder

_FROM_MARGINS = ("prediction", "loss", "output", "metric")
_FROM_GRADIENTS = ("gradient", "hessian", "gradient_pair")
_FROM_SUMS = ("node", "tree")
_FROM_CUTS = ("cuts", "quantile_sketch", "bin_counts")
_FROM_SEARCH = ("histogram", "split_candidates", "best_candidates")
_COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
# Gains and leaves depend on these, so their agreement confirms them.
_CONFIRMED = {"eta": "leaf", "reg_lambda": "gain", "reg_alpha": "gain", "max_delta_step": "gain"}
# These only ever rule a split out, so no stored number can confirm them.
_LIMITS = (
    *("max_depth", "max_leaves", "gamma", "min_child_weight", "max_bin", "grow_policy", "seed"),
    *("max_cat_to_onehot", "max_cat_threshold", "monotone_constraints", "interaction_constraints"),
    *_COLUMN_SHARES,
)


def annotate(
    recorder: Recorder, account: Account, checks: Records, origin: str, has_true_cuts: bool
) -> None:
    """Write to the manifest how each quantity is known. With no checks yet, little is."""
    model = account.model
    details = {
        "writer_version": None if "objective" in model.lacks else model.writer_version,
        "lacks": sorted(model.lacks),
        "given": sorted({*account.claims.settings, *account.claims.foreign} - {*account.inferred}),
        "inferred": account.inferred,
        "xgboost_params": account.foreign,
        "drops_trees": account.drops_trees,
        "agreement": agreement(checks),
        "first_disagreement": first_disagreement(checks),
    }
    recorder.annotate(origin, _provenance(account, checks, has_true_cuts), {"replay": details})
    if len(checks):
        columns = {
            name: pa.array(checks[name], from_pandas=True) for name in checks.dtype.names or ()
        }
        recorder.add_table(checking.TABLE, pa.table(columns))


def agreement(checks: Records) -> dict[str, dict[str, int]]:
    return {
        name: {
            "checked": int(np.count_nonzero(~np.isnan(checks[name]))),
            "agree": int(np.count_nonzero(checks[name] <= 1)),
        }
        for name in ("cover", "gain", "leaf")
    }


def first_disagreement(checks: Records) -> dict[str, Any] | None:
    off = np.column_stack([checks[name] > 1 for name in ("cover", "gain", "leaf")])
    if not off.any():
        return None
    at, kind = np.argwhere(off)[0]
    place = {name: int(checks[name][at]) for name in ("iteration", "tree", "node")}
    return place | {"quantity": ("cover", "gain", "leaf")[kind]}


def warn_of_disagreement(account: Account, checks: Records, is_fair_sample: bool) -> None:
    """Rows and dart's drops that were drawn at random account for sums that differ."""
    if account.drops_trees:
        checks = checks[checks["iteration"] == checks["iteration"][0]]
    first = first_disagreement(checks)
    if first is None:
        return
    where = "{quantity} at round {iteration}, tree {tree}, node {node}".format(**first)
    if is_fair_sample:
        if "subsample" in account.inferred:
            warn(
                "rows-sampled",
                f"The model's covers hold about {account.params.subsample:.0%} of these rows. "
                "Either it was trained with `subsample`, or on only a part of this data.",
            )
    elif checking.gradients_agree(checks):
        warn(
            "replay-unverified",
            f"The data fits the model, but some gains or leaves do not, first the {where}. A "
            "parameter or constraint is missing or changed during training, or the release had "
            "another rule.",
        )
    else:
        warn(
            "data-mismatch",
            f"This data does not give the numbers that the model stores, first the {where}. "
            "Either it is not the data that trained the model (check rows, column order, labels, "
            "weights and offsets), or the model was fitted to other gradients: a custom objective, "
            "or a release that computed them otherwise. Gradients and sums are marked unknown.",
        )


def _provenance(account: Account, checks: Records, has_true_cuts: bool) -> dict[str, str]:
    model, params = account.model, account.params
    fits = bool(len(checks)) and all(
        checking.gradients_agree(round_)
        for round_ in np.split(checks, np.flatnonzero(np.diff(checks["iteration"])) + 1)
    )
    is_sampled = params.subsample < 1
    sums = "verified" if fits else "unknown"
    gradients = "inferred" if is_sampled and not fits and not account.drops_trees else sums
    # Until its last round, dart's trees had other weights than those in the file.
    is_held = not account.drops_trees and "base_score" not in model.lacks
    margins = (
        "verified" if fits and not account.drops_trees else "inferred" if is_held else "unknown"
    )
    start = "unknown" if "base_score" in model.lacks else "recorded"
    if len(checks) and checking.gradients_agree(
        checks[checks["iteration"] == checks["iteration"][0]]
    ):
        start = "inferred" if "base_score" in account.inferred else "verified"
    given = account.claims.settings.keys() | account.inferred.keys()
    is_drawn = any(getattr(params, name) < 1 for name in _COLUMN_SHARES)
    known = {
        "intercept": start,
        **dict.fromkeys(_FROM_MARGINS, margins),
        **dict.fromkeys(_FROM_GRADIENTS, gradients),
        **dict.fromkeys(_FROM_SUMS, sums),
        **dict.fromkeys(_FROM_CUTS, "recorded" if has_true_cuts else "inferred"),
        **dict.fromkeys(_FROM_SEARCH, "inferred" if fits and not has_true_cuts else sums),
        "position": "verified" if fits else "inferred",
        "sample": sums,
        "columns": "unknown" if is_drawn else "inferred",
        "subsample": "verified" if fits else "inferred" if "subsample" in given else "unknown",
        **{name: "inferred" if name in given else "unknown" for name in _LIMITS},
    }
    for name, witness in _CONFIRMED.items():
        witness = "leaf" if witness in model.lacks else witness
        is_confirmed = fits and (checks[witness] <= 1).any() and not (checks[witness] > 1).any()
        known[name] = "verified" if is_confirmed else "inferred" if name in given else "unknown"
    return known
