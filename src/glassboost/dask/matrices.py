"""`DaskDMatrix` and `DaskQuantileDMatrix`: references to rows that stay on the workers."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Client, get_client, get_worker, secede

from glassboost.cluster.shares import MatrixOptions
from glassboost.dask.partitions import Partitions, Piece, query_starts, shape_of
from glassboost.data.info import DataSplitMode
from glassboost.data.sketch import DEFAULT_MAX_BIN, checked_max_bin
from glassboost.foundation.arrays import on_host
from glassboost.foundation.errors import GlassboostError, WrongTypeError


def client_of(client: Any) -> Client:
    """None stands for the default client."""
    if not isinstance(client, Client | None):
        raise WrongTypeError(f"`client` must be a distributed.Client or None, not {client!r}.")
    try:
        client = client or get_client()
    except ValueError:
        raise GlassboostError("There is no Dask client. Make a distributed.Client.") from None
    if client.asynchronous:
        raise GlassboostError("A client with asynchronous=True is not supported.")
    with suppress(ValueError, KeyError):  # Not in a task, or in one that has seceded before.
        get_worker()
        secede()  # A task that waits for the cluster must not hold a thread of it.
    return client


class DaskDMatrix:
    """Dask collections, computed and held by the workers. The arguments are `DMatrix`'s.

    The collections need the same rows in the same order, but not the same partitions.

    weight : one a row, also with `qid`, where it must be the same within a query
    data_split_mode : 0 to give each worker some of the rows, 1 for some of the columns
    """

    _has_ref = False

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool | None = None,
        data_split_mode: int = DataSplitMode.ROW,
        cuts: tuple[Any, Any] | None = None,
    ) -> None:
        client = client_of(client)
        if group is not None:
            raise GlassboostError("`group` is not supported on Dask. Give each row's `qid`.")
        if data_split_mode not in list(DataSplitMode):
            raise GlassboostError(f"data_split_mode must be 0 or 1, not {data_split_mode!r}.")
        self._split_mode = DataSplitMode(data_split_mode)
        weights = None if feature_weights is None else np.asarray(on_host(feature_weights))
        self._options = MatrixOptions(
            missing, feature_names, feature_types, weights, enable_categorical, cuts=cuts
        )
        info = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
        }
        given = {name: value for name, value in info.items() if value is not None}
        self._fields = Partitions.of(client, {"data": data, **given})
        self._query_starts = None if qid is None else query_starts(client, self._fields["qid"])

    def num_row(self) -> int:
        return self._fields["data"].n_rows

    def num_col(self) -> int:
        return self._fields["data"].n_columns

    def data_split_mode(self) -> DataSplitMode:
        return self._split_mode

    def _holders(self, client: Client) -> list[list[str]]:
        """Return the workers that hold each partition, after recomputing any that were lost."""
        futures = [future for field in self._fields.values() for future in field.futures]
        try:
            client.gather(client.map(shape_of, futures, pure=False))
        except CancelledError:
            raise GlassboostError(
                "Partitions of this DaskDMatrix were lost or cancelled. Make it again."
            ) from None
        return self._fields["data"].holders(client)

    def _assign_rows(
        self, holders: list[list[str]], workers: list[str]
    ) -> list[dict[str, list[Piece]]]:
        """Return each rank's pieces of every field."""
        bounds = self._fields["data"].assign_rows(holders, workers)
        if self._query_starts is not None:  # A query goes to the rank on which it starts.
            bounds = self._query_starts[np.searchsorted(self._query_starts, bounds)]
        return [
            {name: field.pieces(start, stop) for name, field in self._fields.items()}
            for start, stop in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True)
        ]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row():,} rows, {self.num_col():,} columns>"


class DaskQuantileDMatrix(DaskDMatrix):
    """A `DaskDMatrix` for one `max_bin`. It takes the same keywords, and these:

    ref : the training matrix. Evaluation uses the values themselves, so only `max_bin` is taken.
    max_quantile_batches : accepted for compatibility. Our cuts are exact for any batches.
    """

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        max_quantile_batches: int | None = None,
        **arguments: Any,
    ) -> None:
        if not isinstance(ref, DaskDMatrix | None):
            raise WrongTypeError(f"`ref` must be a DaskDMatrix, not a {type(ref).__name__}.")
        inherited = None if ref is None else ref._options.max_bin
        if max_bin is not None and inherited not in (None, checked_max_bin(max_bin)):
            raise GlassboostError(f"Inconsistent max_bin: {max_bin}, but ref has {inherited}.")
        super().__init__(client, data, label, **arguments)
        default = DEFAULT_MAX_BIN if self._options.cuts is None else None
        self._options = replace(self._options, max_bin=max_bin or inherited or default)
        self._has_ref = ref is not None
