"""The search for splits. Unless it is to explain, only each node's winner leaves the device."""

import math
import struct
from typing import Any

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Floats, Longs, Records
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.nodes import SPLIT, Candidates
from glassboost.grow.rules import Rules

_NODE = np.dtype([("buffer", "i8"), ("tree", "i8"), ("lower", "f4"), ("upper", "f4")])


class Search:
    def __init__(self, device: Device, cuts: Cuts, slot_offsets: Buffer) -> None:
        self._device = device
        self._n_codes = np.diff(cuts.offsets) * cuts.is_categorical
        self._longest_order = int(self._n_codes.max())
        self._order_offsets = offsets_of(self._n_codes)
        self._winner_offsets = np.zeros_like(self._order_offsets)
        self._offsets = (slot_offsets, device.hold(self._order_offsets))
        self._running = device.empty((0,), np.int64)
        self._settings: tuple[Rules, bytes] | None = None

    def run(
        self,
        table: Records,
        buffers: Buffer,
        scales: Buffer,
        rules: Rules,
        monotone: Longs,
        bounds: Floats | None,
        vetoes: Array | None,
        explain: bool,
    ) -> Candidates:
        """table : the records of the batch's nodes
        bounds : (nodes, outputs, 2), if they are vector nodes under monotone constraints
        """
        self._settle(rules, monotone)
        device, n_nodes, n_features = self._device, len(table), len(self._n_codes)
        n_outputs = buffers.shape[1]
        if len(self._running) < (size := n_nodes * math.prod(buffers.shape[1:])):
            self._running = device.empty((size,), np.int64)
        orders = device.empty((n_nodes, self._order_offsets[-1]), np.int32)
        records = device.empty((n_nodes, n_features, 1 + 2 * n_outputs, 2), np.int64)
        common = (
            device.hold(table[list(_NODE.names or ())].astype(_NODE)), self._rules, buffers,
            scales, *self._offsets, n_features, n_outputs, self._running, orders,
        )  # fmt: skip
        n_sorted, n_cells = len(self._sorted), n_nodes * n_features
        device.launch("sort_codes", n_nodes * n_sorted, *common, self._sorted, n_sorted)
        device.launch("accumulate", n_cells * n_outputs, *common)
        device.launch("search", n_cells, *common, self._monotone, bounds, vetoes, explain, records)
        if explain:
            return _candidates(records, orders, self._order_offsets)

        winners = device.empty((n_nodes, 1, *records.shape[2:]), np.int64)
        winning_orders = device.empty((n_nodes, self._longest_order), np.int32)
        device.launch(
            "choose", n_nodes, records, n_features, records.shape[2], orders, self._offsets[1],
            winners, winning_orders, self._longest_order,
        )  # fmt: skip
        return _candidates(winners, winning_orders, self._winner_offsets)

    def _settle(self, rules: Rules, monotone: Longs) -> None:
        """Send over what changes only with the parameters."""
        settings = (rules, monotone.tobytes() if rules.is_monotone else b"")
        if settings != self._settings:
            hold = self._device.hold
            self._rules = hold(np.frombuffer(struct.pack("6d3q", *rules), np.uint8))
            self._monotone = hold(monotone)
            self._sorted = hold(np.flatnonzero(self._n_codes >= rules.max_cat_to_onehot))
            self._settings = settings


def _candidates(records: Any, orders: Buffer, order_offsets: Longs) -> Candidates:
    """records : (nodes, features, 1 + 2 * outputs, 2), the bytes of a SPLIT and then its sums"""
    records = np.asarray(records)
    splits = records[:, :, 0].copy().view(SPLIT)[:, :, 0]
    sums = records[:, :, 1:].copy().reshape(*splits.shape, 2, -1, 2)
    return Candidates(
        n_columns=splits.shape[1],
        splits=splits,
        sums=sums,
        orders=np.asarray(orders),
        order_offsets=order_offsets,
    )
