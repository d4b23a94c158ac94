"""Features with few bins share one histogram update, through a code for their combination.

Two features of 3 and 7 codes make a column of 21, `first * 7 + second`. Rows are added to its
slots, which are then spread to each feature's own. Integer sums have no order, so no bit changes.
"""

import numpy as np

from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.foundation.arrays import Array, Longs, Records
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import (
    add_pair,
    pair_address,
    plus,
    read_pair,
    write_pair,
    zero_pair,
)
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.foundation.threads import run_row_blocks
from glassboost.grow.cpu.histograms import Histograms, is_summed
from glassboost.grow.cpu.pages import as_struct
from glassboost.grow.cpu.summing import DenseSteps, add_listed

_MOST_CODES = 256
# The joint columns are a second copy of the table, which must save this share of the updates.
_LEAST_SAVING = 0.1
# A feature's code counts `stride` times in its column's.
_MEMBER = np.dtype([(name, "i8") for name in ("feature", "n_codes", "stride")])


class JointCodes(Struct):
    """member_starts : (columns + 1,), in `members`. A column's first member has the longest stride.
    slots : (seats, columns, codes, 2), all zeros between calls. A column of one member needs none.
    """

    add_listed: Hook
    members: Records = array(_MEMBER)
    member_starts: Longs = array(np.int64)
    slots: Longs = array(np.int64, 4, (_MOST_CODES, 2))


def use_joint_codes(dense: DenseSteps, histograms: Histograms, binned: BinnedMatrix) -> None:
    """Set `dense.add_joint`, if the table is in memory and has enough such features."""
    bins = binned.pages[0].load() if len(binned.pages) == 1 else None
    if not isinstance(bins, DenseBins) or bins.by_row.itemsize > 1 or histograms.n_blocks > 1:
        return
    n_bins, n_threads = np.diff(binned.cuts.offsets), histograms.row_sets.n_threads
    if np.count_nonzero(n_bins <= _MOST_CODES // 2) < 2:
        return
    n_codes = bins.by_column.max(axis=1).astype(np.int64) + 1
    columns = _pack(n_codes.tolist())
    n_saved = len(n_codes) - len(columns)
    spread_cost = sum(n_codes[own].prod() * (len(own) + 1) for own in columns if len(own) > 1)
    joint_rows = int(spread_cost) // max(n_saved, 1)
    if n_saved < _LEAST_SAVING * len(n_codes) or binned.n_rows < 4 * joint_rows:
        return
    members = [
        (feature, n_codes[feature], n_codes[own[place + 1 :]].prod())
        for own in columns
        for place, feature in enumerate(own)
    ]
    joint = JointCodes(
        add_listed=add_listed.on(as_struct(_joined(bins.by_column, columns, n_codes, n_threads))),
        members=np.array(members, _MEMBER),
        member_starts=np.cumsum([0, *map(len, columns)], dtype=np.int64),
        slots=np.zeros((n_threads, len(columns), _MOST_CODES, 2), np.int64),
    )
    dense.add_joint, dense.joint_rows = _add_joint.on(joint), joint_rows


def _pack(n_codes: list[int]) -> list[list[int]]:
    """Put each feature, those with the most codes first, in the first column that has room."""
    columns: list[list[int]] = []
    room: dict[int, int] = {}  # By column, unless it is full: the most codes of another member.
    for feature in sorted(range(len(n_codes)), key=lambda feature: -n_codes[feature]):
        at = next((at for at, most in room.items() if n_codes[feature] <= most), len(columns))
        if at == len(columns):
            columns.append([])
        columns[at].append(feature)
        room[at] = room.get(at, _MOST_CODES) // n_codes[feature]
        if room[at] == 1:
            del room[at]
    return columns


def _joined(codes: Array, columns: list[list[int]], n_codes: Longs, n_threads: int) -> DenseBins:
    by_column = np.empty((len(columns), codes.shape[1]), np.uint8)
    by_row = np.empty(by_column.shape[::-1], np.uint8)

    def fill(start: int, stop: int) -> None:
        for out, (first, *others) in zip(by_column[:, start:stop], columns, strict=True):
            out[:] = codes[first, start:stop]
            for feature in others:
                out *= np.uint8(n_codes[feature])
                out += codes[feature, start:stop]
        by_row[start:stop] = by_column[:, start:stop].T

    run_row_blocks(fill, len(by_row), n_threads)
    return DenseBins(by_row, by_column)


@inline
def _spread(slots: Longs, size: int, n_codes: int, stride: int, target: int) -> None:
    """Add a column's slots to those of one member, which start at the address `target`."""
    for first in range(0, size, n_codes * stride):
        for code in range(n_codes):
            total = zero_pair()
            for i in range(stride):
                total = plus(total, read_pair(slots, first + code * stride + i))
            add_pair(target, code, total)


@step
def _add_joint(
    joint: JointCodes,
    histograms: Histograms,
    seat: int,
    flat: int,
    tree: int,
    start: int,
    stop: int,
) -> int:
    """Do what `summing.add_dense` does, for all features."""
    listed, offsets, starts = histograms.listed[seat], histograms.slot_offsets, joint.member_starts
    for output in range(histograms.flats.shape[1]):
        out, count = histograms.flats[flat, output], 0
        for column in range(len(starts) - 1):
            is_needed, feature = False, 0
            for at in range(starts[column], starts[column + 1]):
                feature = joint.members[at].feature
                is_needed |= is_summed(histograms, tree, feature)
            listed[0, count], listed[1, count] = column, pair_address(out, offsets[feature])
            if starts[column + 1] - starts[column] > 1:
                listed[1, count] = pair_address(joint.slots[seat, column], 0)
            count += is_needed
        call(joint.add_listed, histograms, seat, count, tree, output, start, stop)
        for column in listed[0, :count]:
            if starts[column + 1] - starts[column] == 1:
                continue
            slots, first = joint.slots[seat, column], joint.members[starts[column]]
            for at in range(starts[column], starts[column + 1]):
                member = joint.members[at]
                if is_summed(histograms, tree, member.feature):
                    target = pair_address(out, offsets[member.feature])
                    _spread(
                        slots, first.n_codes * first.stride, member.n_codes, member.stride, target
                    )
            for code in range(first.n_codes * first.stride):
                write_pair(slots, code, zero_pair())
    return 0
