"""Writes the recorder's batches to files, on a background thread."""

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.threads import run_tasks
from glassboost.model import files
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.model.weights import Weights
from glassboost.trace import folder, stored_arrays
from glassboost.trace.destination import Destination
from glassboost.trace.privacy.redactor import Redactor
from glassboost.trace.stored_arrays import Piece
from glassboost.trace.tables import Rows, build_table

_SECONDS_BETWEEN_PARTS = 1.0
# Writing holds the GIL. If it takes more than this share of the time, the pause grows.
_PARTS_TIME_SHARE, _MAX_PAUSE_FACTOR = 0.005, 5
_MAX_WAITING_BYTES = 32 << 20
# Rewriting a large model may take this share of a run's time. Past that, it is done less often.
_MODEL_TIME_SHARE = 0.01

# A table, or the rows from which it is still to be built.
_Table: TypeAlias = pa.Table | list[Rows]


class ModelProgress(NamedTuple):
    """How far a growing model had come. A copy in each round would take longer the more it has.

    trees : the model's list at the time. It may gain trees, but it keeps their weights.
    """

    n_rounds: int
    trees: list[Tree]
    linear: Weights | None
    attributes: dict[str, str]

    @classmethod
    def of(cls, model: Model) -> "ModelProgress":
        return cls(model.n_rounds, model.trees, model.linear, dict(model.attributes))


@dataclass(slots=True, eq=False)
class Batch:
    """Changes that are written together or not at all. `manifest` holds the changed entries."""

    rows: Sequence[Rows] = ()
    pieces: Sequence[Piece] = ()
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    manifest: Mapping[str, Any] = field(default_factory=dict)
    model: ModelProgress | None = None


class Writer:
    """Locks a folder, then writes the queued batches to it every few seconds.

    With a `redactor`, every table and manifest passes through it, and no model is written.
    `n_threads` encode the files whenever training waits for them.
    """

    def __init__(
        self,
        path: Path,
        claim: Callable[[], Destination],
        manifest: dict[str, Any],
        model: Model,
        attachments: Mapping[str, bytes],
        redactor: Redactor | None,
        n_threads: int,
    ) -> None:
        self._path, self._redactor, self._n_threads = path, redactor, n_threads
        self._model, self._progress = model, ModelProgress.of(model)
        self._saved_progress = self._progress
        self._manifest: dict[str, Any] = manifest | {"parts": {}, "checksums": {}}
        self._schema: Schema = model.schema
        self._waiting: deque[Batch] = deque()
        self._waiting_bytes = 0
        self._model_due = 0.0
        self._failure: BaseException | None = None
        self._flushing, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(
            target=self._flush_periodically, name="glassboost-trace", daemon=True
        )
        # The manifest comes first: with it, the folder is a trace that may be overwritten.
        first = {folder.MANIFEST: self._encoded(self._manifest), **attachments}
        if redactor is None:
            first[folder.MODEL] = files.dumps(model, "json")
        try:
            with ExitStack() as on_failure:
                self._destination = claim()
                on_failure.callback(self._destination.close, False)
                self._destination.publish(first)
                self._thread.start()
                on_failure.pop_all()
        except OSError as error:
            raise self._write_error(error) from error

    def put(self, batch: Batch) -> None:
        """Queue `batch`, and raise if writing has failed."""
        self._waiting.append(batch)
        for piece in batch.pieces:
            self._waiting_bytes += piece.n_bytes
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self._waiting_bytes = 0
            self._flush(self._n_threads)
        self.raise_any_failure()

    def close(self, last: Batch, error: BaseException | None) -> None:
        """Write the queued batches. If that fails, keep what is on disk and mark it as failed."""
        try:
            self._closing.set()
            self._thread.join()
            self._waiting.append(last)
            self._model_due = 0.0
            self._flush(self._n_threads)
            if self._failure is not None:
                ending = {"state": "failed", "error": type(self._failure).__name__}
                with suppress(OSError):
                    marked = self._encoded(self._manifest | ending)
                    self._destination.publish({folder.MANIFEST: marked})
        finally:
            try:
                with self._flushing:  # After Ctrl-C, the thread may still be writing.
                    self._waiting.clear()
                    self._destination.close(self._manifest["state"] == "complete", error)
            except OSError as failure:
                self._failure = self._failure or failure

    def raise_any_failure(self) -> None:
        if isinstance(self._failure, OSError):
            raise self._write_error(self._failure) from self._failure
        if self._failure is not None:
            raise self._failure

    def _write_error(self, error: OSError) -> GlassboostError:
        return GlassboostError(
            f"Cannot write the trace in {self._path}: {error.strerror or error}."
        )

    def _flush_periodically(self) -> None:
        pause = 0.0
        while not self._closing.wait(max(pause, _SECONDS_BETWEEN_PARTS)):
            began = time.thread_time()
            self._flush(n_threads=1)
            spent = time.thread_time() - began
            pause = min(spent / _PARTS_TIME_SHARE, _MAX_PAUSE_FACTOR * _SECONDS_BETWEEN_PARTS)

    def _flush(self, n_threads: int) -> None:
        with self._flushing:
            batches = [self._waiting.popleft() for _ in range(len(self._waiting))]
            if batches and self._failure is None:
                try:
                    self._publish(batches, n_threads)
                except BaseException as error:
                    self._failure = error

    def _publish(self, batches: Sequence[Batch], n_threads: int) -> None:
        manifest = dict(self._manifest)
        for batch in batches:
            manifest |= batch.manifest
            self._progress = batch.model or self._progress
        n_parts = manifest["parts"] = dict(manifest["parts"])
        checksums = manifest["checksums"] = dict(manifest["checksums"])
        contents = dict(self._encode(self._gather(batches), n_threads))
        for path in contents:
            if name := path.rpartition("/")[0]:  # A part lies in its table's folder.
                n_parts[name] = n_parts.get(name, 0) + 1
                checksums[name] = folder.extend_checksum(checksums.get(name, 0), path)
        self._destination.publish(contents | {folder.MANIFEST: self._encoded(manifest)})
        self._manifest = manifest

    def _encode(self, tables: Mapping[str, _Table], n_threads: int) -> list[tuple[str, bytes]]:
        """Return the path and the content of each table's new part and, if it is due, the model."""
        # The largest tables begin first, so that the threads finish together.
        names = sorted(tables, key=lambda name: name not in ("nodes", "candidates"))
        jobs = [partial(self._encode_part, name, tables[name]) for name in names]
        is_unsaved = self._redactor is None and self._progress is not self._saved_progress
        if is_unsaved and time.monotonic() >= self._model_due:
            # It holds the GIL, so it goes beside a large table, which Arrow encodes without.
            jobs.insert(1, partial(self._encode_model))
        encoded = run_tasks(lambda job: jobs[job](), len(jobs), n_threads)
        return sorted(encoded, key=lambda file: file[0] == folder.MODEL)

    def _encode_part(self, name: str, table: _Table) -> tuple[str, bytes]:
        return folder.encode_part(name, self._manifest["parts"].get(name, 0), self._built(table))

    def _encode_model(self) -> tuple[str, bytes]:
        began = time.thread_time()
        # Training only appends to the model's lists, so earlier rounds can be read on this thread.
        model = replace(self._model, trees=self._progress.trees, linear=self._progress.linear)
        if not model.linear:
            model = model.select_rounds(range(self._progress.n_rounds))
        model.attributes = self._progress.attributes
        model.trees = [tree.compacted() if tree.pruned else tree for tree in model.trees]
        content = files.dumps(model, "json")
        self._model_due = time.monotonic() + (time.thread_time() - began) / _MODEL_TIME_SHARE
        self._saved_progress = self._progress
        return folder.MODEL, content

    def _encoded(self, manifest: Mapping[str, Any]) -> bytes:
        if self._redactor is not None:
            manifest = self._redactor.manifest(manifest, self._progress.attributes)
        return manifest_bytes(manifest)

    def _built(self, table: _Table) -> pa.Table:
        return build_table(table, self._schema) if isinstance(table, list) else table

    def _gather(self, batches: Sequence[Batch]) -> dict[str, _Table]:
        rows_of, pieces_of, own = defaultdict(list), defaultdict(list), defaultdict(list)
        for batch in batches:
            for rows in batch.rows:
                rows_of[rows.table].append(rows)
            for piece in batch.pieces:
                pieces_of[f"arrays/{piece.keyword}"].append(piece)
            for name, table in batch.tables.items():
                own[name].append(table)
        tables: dict[str, _Table] = {
            name: pa.concat_tables(parts, promote_options="default") for name, parts in own.items()
        }
        for name, pieces in pieces_of.items():
            number = self._manifest["parts"].get(name, 0)
            tables[name], index = stored_arrays.build_part(pieces, number, self._schema)
            rows_of["array_index"] += index
        tables |= rows_of
        if self._redactor is None:
            return tables
        return self._redactor.tables({name: self._built(table) for name, table in tables.items()})


def manifest_bytes(manifest: Mapping[str, Any]) -> bytes:
    entries = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.items())
    return ("{\n" + ",\n".join(entries) + "\n}\n").encode()
