"""The listener that writes a trace."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import pyarrow as pa

from glassboost import events
from glassboost.events import Event, Listener, Run
from glassboost.foundation.errors import GlassboostError, did_you_mean
from glassboost.foundation.packed_records import Packed
from glassboost.trace import folder, manifest, stored_arrays, tables, tabulator
from glassboost.trace.destination import Destination, LockedFolder
from glassboost.trace.manifest_checks import LEVELS, ORIGINS, PROVENANCES
from glassboost.trace.privacy.redactor import Redactor
from glassboost.trace.worker_rows import gather_rows
from glassboost.trace.writer import Batch, ModelProgress, Writer

_ALWAYS_WANTED = (tabulator.KEYWORDS | {"intercept"}) - {"loss", "worst_rows"}


class Recorder(Listener):
    """Write a trace of the run to the folder `path`. Pass it in `callbacks`.

    level : "summary"; "full", which adds whole arrays; or "private", to be shared, which holds no
        value of the data and no model
    keywords, iterations : the arrays that "full" stores. None chooses all.
    overwrite : replace a trace in `path`, once this run is complete. Other files there stay.
    """

    keeps_arrays = False
    takes_packed = True
    # Extra files to store in the trace, by name. They are written when the run starts.
    attachments: Mapping[str, bytes] = MappingProxyType({})

    def __init__(
        self,
        path: str | os.PathLike[str],
        level: str = "summary",
        keywords: Iterable[str] | str | None = None,
        iterations: Iterable[int] | int | None = None,
        overwrite: bool = False,
    ) -> None:
        _check_choice("level", level, LEVELS)
        if level != "full" and (keywords is not None or iterations is not None):
            raise GlassboostError(
                f"`keywords` and `iterations` choose the arrays of level 'full', but the level is "
                f"{level!r}, which stores none."
            )
        self.path, self.level, self.overwrite = Path(path).expanduser(), level, overwrite
        self.keywords = events.chosen_keywords(keywords if level == "full" else ())
        self.iterations = events.chosen_numbers(iterations, "iterations")
        self._notes: dict[str, Any] = {"origin": "training", "provenance": {}, "details": {}}
        self._recording: _Recording | None = None

    def annotate(
        self,
        origin: str | None = None,
        provenance: Mapping[str, str] | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        """Add notes to the manifest, before or during the run.

        origin : "training", "replay" or "xgboost"
        provenance : how each named quantity is known. Those not named were recorded.
        details : any JSON values
        """
        _check_choice("origin", origin or self._notes["origin"], ORIGINS)
        for value in (provenance or {}).values():
            _check_choice("provenance", value, PROVENANCES)
        self._notes = {
            "origin": origin or self._notes["origin"],
            "provenance": {**self._notes["provenance"], **(provenance or {})},
            "details": {**self._notes["details"], **(details or {})},
        }
        if self._recording is not None:
            self._recording.put(Batch(manifest=self._notes))

    def add_table(self, name: str, rows: pa.Table) -> None:
        """Append `rows` to a custom table, during the run. `Trace.table(name)` reads it."""
        if not folder.TABLE_NAME.fullmatch(name) or name in (*tables.LAYOUTS, "arrays"):
            raise GlassboostError(
                f"A table cannot be called {name!r}: use lower-case letters, digits and '_', "
                "and a name that the trace does not use itself."
            )
        self._current.put(Batch(tables={name: rows}))

    def wants(self, keyword: str, iteration: int | None) -> bool:
        if keyword in _ALWAYS_WANTED:
            return True
        if keyword == "worst_rows":
            return self.level != "private"
        if keyword == "loss" and self._current.tabulator.wants_loss(iteration or 0):
            return True
        return keyword in self.keywords and self._stores(keyword, iteration)

    def claim(self) -> Destination:
        """Lock the folder for one run. On a cluster, the client calls this."""
        return LockedFolder(self.path.absolute(), self.overwrite)

    def start(self, run: Run) -> None:
        if self._recording is not None:
            raise GlassboostError(
                f"This Recorder is already writing to {self.path}. Each run needs its own."
            )
        writer = None
        if run.collective.rank == 0:
            first = manifest.first_manifest(run, self.level) | self._notes
            redactor = Redactor(first) if self.level == "private" else None
            path = self.path.absolute()
            writer = Writer(
                path, self.claim, first, run.model, self.attachments, redactor, run.n_threads
            )
        self._recording = _Recording(run, writer)

    def reconfigure(self, params: Mapping[str, Any]) -> None:
        self._current.tabulator.reconfigure(params)

    def handle(self, event: Event) -> None:
        recording = self._current
        recording.tabulate(event)
        if event.keyword in self.keywords and self._stores(event.keyword, event.iteration):
            recording.store_whole(event)

    def end_round(self, iteration: int) -> None:
        self._current.end_round(iteration)

    def finish(self, error: BaseException | None) -> None:
        recording, self._recording = self._current, None
        recording.finish(error)

    @property
    def _current(self) -> "_Recording":
        if self._recording is None:
            raise GlassboostError("This Recorder is not watching a run.")
        return self._recording

    def _stores(self, keyword: str, iteration: int | None) -> bool:
        """Whether the whole array of one of `keywords` is stored."""
        return keyword not in tables.ALWAYS_KEPT and (
            iteration is None or self.iterations is None or iteration in self.iterations
        )


class _Recording:
    """One run's state. Only worker 0 has a `writer`; the others only add to the global sums."""

    def __init__(self, run: Run, writer: Writer | None) -> None:
        self.tabulator = tabulator.Tabulator(run)
        self._run, self._writer = run, writer
        # The tables that describe the data are written together: redacting one needs the others.
        self._rows_of_data: list[tables.Rows] | None = []
        self._rows_of_round: list[tables.Rows] = []
        self._descriptions: dict[str, Any] = {}
        self._rows_seen: Counter[str] = Counter()

    def put(self, batch: Batch) -> None:
        if self._writer is not None:
            self._writer.put(batch)

    def tabulate(self, event: Event) -> None:
        keyword, iteration = event.keyword, event.iteration
        if keyword in tables.TABLE_OF and keyword not in self._descriptions:
            self._describe(event)
        if iteration is not None:
            if keyword != "loss" or self.tabulator.wants_loss(iteration):
                self._rows_of_round += self.tabulator.rows_of_round(event)
        elif keyword == "intercept":
            self.put(Batch(manifest={"intercept": event.array.tolist()}))
        elif keyword in tabulator.KEYWORDS:
            rows = self.tabulator.rows_of_data(event)
            if self._rows_of_data is None:
                self.put(Batch(rows))
            else:
                self._rows_of_data += rows
                if keyword == "quantile_sketch":
                    self.put(Batch(self._rows_of_data))
                    self._rows_of_data = None

    def store_whole(self, event: Event) -> None:
        if isinstance(event.array, Packed):
            event = replace(event, array=event.array.unpacked())
        if event.keyword not in self._descriptions:
            self._describe(event)
        event = gather_rows(event, self._run.collective)
        for piece in stored_arrays.pieces_of(event, self._rows_seen[event.keyword]):
            self.put(Batch(pieces=[piece]))
        if event.keyword == "input":  # It comes a page at a time.
            self._rows_seen["input"] += event.array.shape[0]

    def end_round(self, iteration: int) -> None:
        rows, self._rows_of_round = self._rows_of_round, []
        rows.append(self.tabulator.end_round(iteration))
        progress = {"n_iterations": iteration + 1 - self._run.first_iteration}
        self.put(Batch(rows, manifest=progress, model=ModelProgress.of(self._run.model)))

    def finish(self, error: BaseException | None) -> None:
        if self._writer is None:
            return
        ending: dict[str, Any] = {"state": events.state_after(error)}
        if error is not None:
            name = type(error).__name__
            ending["error"] = f"{name}: {error}" if str(error) else name
        # Keep the summaries of an unfinished round, as they may show why it failed.
        last_rows = [rows for rows in self._rows_of_round if rows.table == "summaries"]
        last_rows += self._rows_of_data or ()
        model = ModelProgress.of(self._run.model)
        self._writer.close(Batch(last_rows, manifest=ending, model=model), error)
        if error is None:
            self._writer.raise_any_failure()

    def _describe(self, event: Event) -> None:
        self._descriptions[event.keyword] = stored_arrays.describe(event.array)
        self.put(Batch(manifest={"keywords": dict(self._descriptions)}))


def _check_choice(name: str, value: object, known: tuple[str, ...]) -> None:
    if value not in known:
        raise GlassboostError(
            f"A trace's {name} is one of {', '.join(map(repr, known))}, not {value!r}."
            f"{did_you_mean(value, known)}"
        )
