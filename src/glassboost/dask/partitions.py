"""A Dask collection as partitions on the workers, and the assignment of its rows to ranks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, Future

from glassboost.data import meta_input
from glassboost.data.blocks import offsets_of
from glassboost.data.meta import runs_of
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.errors import GlassboostError, WrongTypeError

# A partition, or its future, and the start and stop of the rows to take from it.
Piece = tuple[Any, int, int]


def delayed_partitions(collection: Any, argument: str) -> list[Any]:
    """Return each partition, with all of its columns, in order, as a `Delayed`."""
    if isinstance(collection, dd.DataFrame | dd.Series):
        return list(collection.to_delayed())
    if not isinstance(collection, da.Array):
        kind = type(collection)
        raise WrongTypeError(
            f"`{argument}` must be a Dask array, DataFrame or Series, not a "
            f"{kind.__module__}.{kind.__name__}. See dask.array.from_array and "
            "dask.dataframe.from_pandas."
        )
    if any(count > 1 for count in collection.numblocks[1:]):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    # An optimized graph lets go of its futures, so data that only it refers to would be freed.
    return list(collection.to_delayed(optimize_graph=False).ravel())


@dataclass(frozen=True, eq=False)
class Partitions:
    """`starts` is (partitions + 1,): the global number of each partition's first row.

    homes : the workers that first held each partition. Tasks may leave copies on others.
    """

    futures: Sequence[Future]
    starts: Longs
    n_columns: int
    homes: Sequence[Sequence[str]]

    @classmethod
    def of(cls, client: Client, collections: dict[str, Any]) -> "dict[str, Partitions]":
        """Compute collections together, so that they share work. They must be equally long."""
        delayed = {name: delayed_partitions(each, name) for name, each in collections.items()}
        computed = iter(client.compute([part for parts in delayed.values() for part in parts]))
        futures = {name: [next(computed) for _ in parts] for name, parts in delayed.items()}
        everything = [future for each in futures.values() for future in each]
        while not all(future.done() for future in everything):
            if any(future.status == "error" for future in everything):
                break
            time.sleep(0.01)
        places = client.who_has(everything)
        shapes = client.gather({name: client.map(shape_of, each) for name, each in futures.items()})
        found = {}
        for name, each in shapes.items():
            starts = offsets_of(np.array([shape[0] for shape in each]))
            homes = [places.get(future.key, ()) for future in futures[name]]
            found[name] = cls(futures[name], starts, max((*shape, 1)[1] for shape in each), homes)
            if found[name].n_rows != found["data"].n_rows:
                raise meta_input.length_error(name, found[name].n_rows, found["data"].n_rows)
        return found

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    def pieces(self, start: int, stop: int) -> list[Piece]:
        """Return these rows' pieces. Empty partitions count, as they may declare categories."""
        first = np.searchsorted(self.starts[1:], start)
        last = np.searchsorted(self.starts[:-1], stop, "right")
        pieces = []
        for index in range(first, last):
            low, high = self.starts[index : index + 2].tolist()
            if low == high or max(start, low) < min(stop, high):
                pieces.append((self.futures[index], max(start - low, 0), min(stop, high) - low))
        return pieces

    def holders(self, client: Client) -> list[list[str]]:
        """Return the addresses of the workers that have each partition, other than as a copy."""
        places = client.who_has(self.futures)
        now = [set(places.get(future.key, ())) for future in self.futures]
        return [
            sorted(held & set(home) or held) for held, home in zip(now, self.homes, strict=True)
        ]

    def assign_rows(self, holders: list[list[str]], workers: Sequence[str]) -> Longs:
        """Return (workers + 1,): where each rank's rows start.

        Sampling depends on a row's global number, so each rank takes consecutive partitions. If the
        workers already hold them that way, no row moves. Otherwise the rows are split evenly.
        """
        rank_of = {worker: rank for rank, worker in enumerate(workers)}
        ranks = np.array([min((rank_of.get(w, -1) for w in held), default=-1) for held in holders])
        if np.array_equal([rank for rank, _ in groupby(ranks)], range(len(workers))):
            return self.starts[np.searchsorted(ranks, np.arange(len(workers) + 1))]
        even = np.linspace(0, self.n_rows, len(workers) + 1)
        return self.starts[np.abs(self.starts - even[:, None]).argmin(axis=1)]


def shape_of(part: Any) -> tuple[int, ...]:
    """A cuDF frame refuses `np.shape`."""
    return tuple(part.shape)


def cut(pieces: Sequence[Piece]) -> list[Any]:
    """On a worker: take the rows from the partitions."""
    return [
        part if stop - start == part.shape[0] else _sliceable(part)[start:stop]
        for part, start, stop in pieces
    ]


def _sliceable(part: Any) -> Any:
    return part.tocsr() if hasattr(part, "tocsr") else getattr(part, "iloc", part)


def query_starts(client: Client, qid: Partitions) -> Longs:
    """Return (queries + 1,). A query may span partitions, but not be interrupted by another."""
    runs = client.gather(client.map(_runs, qid.futures))
    starts = np.concatenate([own + at for (own, _), at in zip(runs, qid.starts, strict=False)])
    ids = np.concatenate([ids for _, ids in runs if len(ids)] or [np.empty(0)])
    heads = runs_of(ids)[:-1]
    _, firsts = np.unique(ids[heads], return_index=True)
    if len(returns := np.delete(heads, firsts)):
        raise GlassboostError(
            f"The rows of a query must be together, but qid {ids[returns[0]].item()!r} comes back "
            f"at row {starts[returns[0]]}. Sort the rows by qid."
        )
    return np.append(starts[heads], qid.n_rows)


def _runs(part: Any) -> tuple[Longs, Array]:
    ids = meta_input.query_ids(part, len(part))
    starts = runs_of(ids)[:-1]
    return starts, ids[starts]
