"""What a replay may claim to know, given how its checks came out."""

from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.foundation.arrays import Records
from glassboost.foundation.errors import warn
from glassboost.foundation.params import Params
from glassboost.replaying import checks as checking
from glassboost.replaying.inference import Account
from glassboost.replaying.source import depth_of
from glassboost.trace.recorder import Recorder
from glassboost.training.configuration import settings_of_model

_FROM_MARGINS = ("prediction", "loss", "output", "metric")
_FROM_GRADIENTS = ("gradient", "hessian", "gradient_pair")
_FROM_SUMS = ("node", "tree")
_FROM_CUTS = ("cuts", "quantile_sketch", "bin_counts")
_FROM_SEARCH = ("histogram", "split_candidates", "best_candidates")
_COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
# The stored numbers that depend on each parameter, and so confirm it by agreeing.
_CONFIRMED = {
    "eta": "leaf",
    **dict.fromkeys(("subsample", "formulas"), "cover"),
    **dict.fromkeys(("objective", "reg_lambda", "reg_alpha", "max_delta_step"), "gain"),
}


def annotate(
    recorder: Recorder, account: Account, checks: Records, is_sampled: bool, has_true_cuts: bool
) -> None:
    """Write to the manifest how each quantity is known. With no checks yet, little is."""
    model, spans = account.model, _confirmed_rounds(checks)
    fits = bool(spans) and spans == [[checks["iteration"][0], checks["iteration"][-1] + 1]]
    fits = fits and not checking.some_rows_differ(checks)
    details = {
        "writer_version": model.writer_version,
        "lacks": sorted(model.lacks),
        "given": sorted({*account.claims.settings, *account.claims.foreign} - {*account.inferred}),
        "inferred": account.inferred,
        "xgboost_params": account.foreign,
        "drops_trees": account.drops_trees,
        "drops": [list(drop.dropped) for drop in account.drops] if account.drops else None,
        "confirmed_rounds": spans,
        "agreement": agreement(checks),
        "first_disagreement": first_disagreement(checks),
    }
    # The covers of some rounds, or of a fair sample, bear out the formulas of the file's release.
    fits_formulas = bool(spans) or (is_sampled and "objective" not in model.lacks)
    known = _of_parameters(account, checks, fits, fits_formulas)
    known |= _of_events(account, spans, fits, is_sampled, has_true_cuts)
    recorder.annotate(provenance=known, details={"replay": details})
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


def warn_of_disagreement(account: Account, checks: Records, is_sampled: bool) -> None:
    """Rows and dart's drops that were drawn at random account for sums that differ."""
    if account.drops_trees and not account.drops:
        checks = checks[checks["iteration"] == checks["iteration"][0]]
    first = first_disagreement(checks)
    if first is None:
        return
    where = "{quantity} at round {iteration}, tree {tree}, node {node}".format(**first)
    if is_sampled:
        if "subsample" in account.inferred:
            warn(
                "rows-sampled",
                f"The model's covers hold about {account.params.subsample:.0%} of these rows. "
                "Either it was trained with `subsample`, or on only a part of this data.",
            )
    elif checking.gradients_agree(checks) and checking.some_rows_differ(checks):
        warn(
            "data-mismatch",
            f"This data gives most of the numbers that the model stores, but not the {where}. "
            "Some rows had other labels, offsets or gradients in training. Gradients and sums are "
            "marked unknown.",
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


def _confirmed_rounds(checks: Records) -> list[list[int]]:
    """Return the spans [start, stop) of the rounds whose gradients are the replay's."""
    spans: list[list[int]] = []
    for round_ in np.split(checks, np.flatnonzero(np.diff(checks["iteration"])) + 1):
        if len(round_) and checking.gradients_agree(round_):
            iteration = int(round_["iteration"][0])
            if not spans or spans[-1][1] != iteration:
                spans.append([iteration, iteration])
            spans[-1][1] += 1
    return spans


def _of_events(
    account: Account, spans: list[list[int]], fits: bool, is_sampled: bool, has_true_cuts: bool
) -> dict[str, str]:
    model, params = account.model, account.params
    sums = "verified" if fits else "unknown"
    is_sampled = is_sampled and bool(account.drops or not account.drops_trees)
    # A margin here is the sum of the trees so far. Dart weighted them otherwise at the time.
    if account.drops_trees or (not fits and "base_score" in model.lacks):
        margins = "unknown" if "weight" in model.lacks else "inferred"
    else:
        margins = "verified" if fits else "inferred"
    if spans and spans[0][0] == 0:
        start = "inferred" if "base_score" in account.inferred else "verified"
    else:
        start = "unknown" if "base_score" in model.lacks and not params.base_score else "inferred"
    is_drawn = any(getattr(params, name) < 1 for name in _COLUMN_SHARES)
    return {
        "intercept": start,
        **dict.fromkeys(_FROM_MARGINS, margins),
        **dict.fromkeys(_FROM_GRADIENTS, "inferred" if is_sampled and not fits else sums),
        **dict.fromkeys(_FROM_SUMS, sums),
        **dict.fromkeys(_FROM_CUTS, "recorded" if has_true_cuts else "inferred"),
        **dict.fromkeys(_FROM_SEARCH, "inferred" if fits and not has_true_cuts else sums),
        "position": "verified" if fits else "inferred",
        "sample": sums,
        "columns": "unknown" if is_drawn or not account.claims.settings else "inferred",
    }


def _of_parameters(
    account: Account, checks: Records, fits: bool, fits_formulas: bool
) -> dict[str, str]:
    """Most only ever rule a split out, so no stored number can confirm them."""
    model, is_told = account.model, bool(account.claims.settings)
    # Whoever gives the parameters of a training leaves out those that kept their defaults.
    known = {
        name: "inferred" if is_told or name in account.inferred else "unknown"
        for name in Params.__annotations__
    }
    if "objective" not in model.lacks:
        known |= dict.fromkeys(settings_of_model(model).keys() - model.lacks, "recorded")
    if "min_child_weight" in account.inferred:  # Only that it was low is known.
        known["min_child_weight"] = "unknown"
    if "max_depth" in account.inferred:  # A depth that few trees reach was hardly their limit.
        some = model.trees[:: max(1, len(model.trees) // 20)]
        if np.mean([depth_of([tree]) == account.inferred["max_depth"] for tree in some]) < 0.5:
            known["max_depth"] = "unknown"
    stated = account.claims.settings | account.inferred
    if "base_score" not in stated:
        known["base_score"] = "unknown"
    known["formulas"] = "inferred" if fits_formulas or "formulas" in stated else "unknown"
    for name, witness in _CONFIRMED.items() if fits else ():
        distances = checks["leaf" if witness in model.lacks else witness]
        if (distances <= 1).any() and not (distances > 1).any():
            known[name] = "verified"
    return known
