"""The choice of each node's split among its candidates."""

import numpy as np

from glassboost.foundation.arrays import Bools, Record
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.grow.batch import Batch
from glassboost.grow.nodes import LEFT, MISSING
from glassboost.grow.rules import CONSTRAINT, MIN_CHILD_WEIGHT, NO_CANDIDATE


class Choice(Struct):
    """marks : scratch for one feature's codes, all false between calls"""

    batch: Batch
    keep_codes: Hook
    marks: Bools = array(bool)

    def __init__(self, batch: Batch) -> None:
        cuts = batch.nodes.cuts
        most_codes = (np.diff(cuts.offsets) * cuts.is_categorical).max()
        super().__init__(batch=batch, marks=np.zeros(most_codes, bool))
        if most_codes:
            self.keep_codes = _keep_codes.on(self)


@step
def _keep_codes(choice: Choice, index: int, column: int) -> int:
    """Add the codes that a candidate sends right to `Nodes.codes`, and return their start."""
    nodes, candidates, marks = choice.batch.nodes, choice.batch.candidates, choice.marks
    split, start = candidates.splits[index, column], nodes.n_codes
    order, codes = candidates.orders[index, candidates.order_offsets[split.feature] :], nodes.codes
    for i in range(split.bin):
        marks[unsigned(order[i])] = True
    at, code, nodes.n_codes = start, 0, start + split.bin
    while at < start + split.bin:
        codes[unsigned(at)] = code
        at += marks[unsigned(code)]
        marks[unsigned(code)] = False
        code += 1
    return start


@inline
def _keep_present_values_together(batch: Batch, slot: int, column: int, split: Record) -> None:
    """Move a split that parts missing values from all present ones to the feature's outer edge.

    The search ends it at the node's last occupied bin, so a new value beyond that would go with
    the missing ones. The threshold at the edge is `NO_LIMIT`.
    """
    nodes, parts = batch.nodes, batch.candidates.sums[slot - batch.first, column]
    is_alone = nodes.is_open_ended and not (nodes.is_exact or nodes.is_categorical[split.feature])
    for output in range(nodes.sums.shape[1]):
        for half in range(2):
            left = parts[LEFT, output, half]
            default_side = left if split.default_left else nodes.sums[slot, output, half] - left
            is_alone &= default_side == parts[MISSING, output, half]
    if is_alone:
        last_bin = nodes.bin_offsets[split.feature + 1] - nodes.bin_offsets[split.feature] - 1
        split.bin = -1 if split.default_left else last_bin


@step
def choose_splits(choice: Choice) -> int:
    """Note each node's best candidate or, if none is admitted, the one that came nearest."""
    batch, nodes, candidates = choice.batch, choice.batch.nodes, choice.batch.candidates
    for slot in range(batch.first, batch.stop):
        index, best, best_rank, best_gain = slot - batch.first, -1, NO_CANDIDATE, np.float32(np.inf)
        for column in range(candidates.n_columns):
            split = candidates.splits[index, column]
            if split.feature >= 0:
                _keep_present_values_together(batch, slot, column, split)
            # Verdicts are in order of how near they come to a split. These two are equals.
            rank = MIN_CHILD_WEIGHT if split.verdict == CONSTRAINT else split.verdict
            # Strictly greater, so that the lowest feature wins a tie.
            if rank < best_rank or (rank == best_rank and split.gain > best_gain):
                best, best_rank, best_gain = column, rank, split.gain
        if best < 0:
            nodes.splits[slot].verdict = NO_CANDIDATE
            continue
        nodes.splits[slot] = candidates.splits[index, best]
        found, kept = candidates.sums[index, best], nodes.split_sums[slot]
        for output in range(kept.shape[1]):
            for part in range(2):
                kept[part, output, 0] = found[part, output, 0]
                kept[part, output, 1] = found[part, output, 1]
        if nodes.is_categorical[nodes.splits[slot].feature]:
            nodes.code_starts[slot] = call(choice.keep_codes, index, best)
    return 0
