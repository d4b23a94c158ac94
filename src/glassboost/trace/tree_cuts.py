"""The cuts of single trees. With `approx`, a trace has a digest of each tree's in `tree_cuts`."""

from dataclasses import replace

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.errors import GlassboostError
from glassboost.trace.reader import Trace
from glassboost.trace.tables import OWN_CUTS


def moved_cuts(trace: Trace) -> dict[tuple[int, int], int]:
    """Return the digest of each tree whose cuts are not the matrix's, by round and tree."""
    if "tree_cuts" not in trace.manifest["parts"]:  # Making an empty table would import pandas.
        return {}
    table = trace.table("tree_cuts")
    rows = zip(*(table[name].to_pylist() for name in ("iteration", "tree", "digest")), strict=True)
    return {(iteration, tree): digest for iteration, tree, digest in rows if digest != OWN_CUTS}


def cuts_of_tree(trace: Trace, iteration: int, tree: int) -> Cuts:
    """Return the cuts that a tree grew on. They have the bin counts of `trace.cuts`."""
    recorded = trace.select("tree_cuts", iteration=iteration, tree=tree)["digest"].to_pylist()
    if recorded in ([], [OWN_CUTS]):
        return trace.cuts
    values = trace.get("quantile_sketch", iteration, tree)[:, 1].astype(np.float32)
    if values.shape != trace.cuts.values.shape:
        raise GlassboostError(f"The trace is damaged: the cuts of round {iteration} do not fit.")
    return replace(trace.cuts, values=values)
