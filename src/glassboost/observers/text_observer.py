"""The listener that writes a run as a text log."""

import io
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Self

from glassboost.events import Event, Listener, Run, chosen_keywords, state_after
from glassboost.foundation.errors import GlassboostError
from glassboost.observers.text_log import TextLog, checked_limit


class TextObserver(Listener):
    """Write a log made for `diff`: equal runs give equal bytes. Pass it in `callbacks`.

    stream_or_path : a text stream, which is left open, or a file, which this observer's first run
        replaces and its later runs extend
    keywords : the arrays to show. None chooses all.
    limit : how many values of each array to show before a checksum. None shows all. Trees are
        always shown in full.
    """

    keeps_arrays = False

    def __init__(
        self,
        stream_or_path: IO[str] | str | os.PathLike[str],
        keywords: Iterable[str] | str | None = None,
        limit: int | None = None,
    ) -> None:
        self._target: Any = stream_or_path
        if isinstance(stream_or_path, str | os.PathLike):
            self._target = Path(stream_or_path).expanduser()
        elif not hasattr(stream_or_path, "write") or isinstance(
            stream_or_path, io.RawIOBase | io.BufferedIOBase
        ):
            raise GlassboostError(
                f"A TextObserver writes to a path or a text stream, not to {stream_or_path!r}."
            )
        self.keywords, self.limit = chosen_keywords(keywords), checked_limit(limit)
        self._has_run = False
        self._log: TextLog | None = None
        self._held: ExitStack | None = None

    def __deepcopy__(self, memo: object) -> Self:
        """Let the clones of an estimator extend one log, and not replace each other's."""
        return self

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return keyword in self.keywords

    def start(self, run: Run) -> None:
        if self._log is not None:
            raise GlassboostError("This TextObserver is already in use. Each run needs its own.")
        if run.collective.rank:  # Every worker asks for the events, and the first one writes.
            return
        with ExitStack() as held:
            try:
                stream = self._open(held)
            except OSError as error:
                raise self._write_error(error) from error
            log = TextLog(lambda text: self._write(stream, text), self.limit)
            log.start(run.params, run.model.schema, run.custom_objective)
            self._log, self._held, self._has_run = log, held.pop_all(), True

    def reconfigure(self, params: Mapping[str, Any]) -> None:
        if self._log is not None:
            self._log.reconfigure(params)

    def handle(self, event: Event) -> None:
        if self._log is not None:
            self._log.add(event)

    def end_round(self, iteration: int) -> None:
        if self._log is not None:
            self._log.end_round(iteration)

    def finish(self, error: BaseException | None) -> None:
        log, held, self._log, self._held = self._log, self._held, None, None
        if log is not None and held is not None:
            # A second failure must not hide the one that ended the run.
            with held, nullcontext() if error is None else suppress(GlassboostError):
                log.finish(state_after(error))

    def _open(self, held: ExitStack) -> Any:
        """Return the stream of a new run. `held` is closed when the run ends."""
        if not isinstance(self._target, Path):
            return self._target
        return open_log(self._target, "a" if self._has_run else "w", held)

    def _write(self, stream: IO[str], text: str) -> None:
        try:
            stream.write(text)
            if hasattr(stream, "flush"):
                stream.flush()
        except OSError as error:
            raise self._write_error(error) from error

    def _write_error(self, error: OSError) -> GlassboostError:
        where = f" {self._target}" if isinstance(self._target, Path) else ""
        return GlassboostError(f"Cannot write the text log{where}: {error.strerror or error}.")


def open_log(path: Path, mode: str, held: ExitStack) -> IO[str]:
    path.parent.mkdir(parents=True, exist_ok=True)
    stream = path.open(mode, encoding="utf-8", errors="backslashreplace", newline="\n")
    held.callback(_close, stream)
    return stream


def _close(stream: IO[str]) -> None:
    with suppress(OSError):  # Every write is flushed, so this failure has been raised already.
        stream.close()
