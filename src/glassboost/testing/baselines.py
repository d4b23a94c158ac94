"""Traces that are kept beside a test, for later runs to be compared with."""

import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glassboost.foundation.errors import GlassboostError
from glassboost.testing import UPDATE_FLAG, assert_same_training
from glassboost.trace import folder, private_view
from glassboost.trace.destination import LockedFolder
from glassboost.trace.reader import Trace
from glassboost.trace.recorder import Recorder

_LONGEST_NAME = 80


class TrainingBaseline:
    """The `training_baseline` fixture. A test with several runs gives each a `name`."""

    def __init__(self, home: Path, test: str, scratch: Path, update: bool) -> None:
        self._home, self._test, self._scratch, self._update = home, test, scratch, update
        self._used: set[str | None] = set()

    def path(self, name: str | None = None) -> Path:
        """Return the folder of a baseline."""
        title = self._test if name is None else f"{self._test}.{name}"
        safe = re.sub(r"[^a-z0-9_.\[\]-]", "_", title.lower())[:_LONGEST_NAME].rstrip(".")
        # Names that differ only in case or in odd characters must not share a folder.
        return self._home / (safe if safe == title else f"{safe}-{zlib.crc32(title.encode()):08x}")

    @contextmanager
    def record(self, name: str | None = None, level: str = "private") -> Iterator[Recorder]:
        """Yield a recorder for `callbacks`, and `check` its trace when the block ends."""
        __tracebackhide__ = True
        recorder = Recorder(tempfile.mkdtemp(dir=self._scratch), level)
        yield recorder
        if not any(recorder.path.iterdir()):
            raise GlassboostError("No run was recorded. Pass the recorder in `callbacks=[...]`.")
        self.check(recorder.path, name)

    def check(self, trace: Trace | str | os.PathLike[str], name: str | None = None) -> None:
        """Fail with the diff's explanation unless `trace` trained as the baseline did."""
        __tracebackhide__ = True
        if name in self._used:
            raise GlassboostError("This test checks several runs, so give each its own `name`.")
        self._used.add(name)
        trace, baseline = trace if isinstance(trace, Trace) else Trace(trace), self.path(name)
        if self._update:
            _store(trace, baseline)
        elif not (baseline / folder.MANIFEST).exists():
            _store(trace, baseline)
            # Fail, or a baseline that was never committed would go unnoticed and test nothing.
            raise AssertionError(
                f"There was no baseline, so this run is now stored in {baseline}. "
                "Commit that folder, and run the test again."
            )
        else:
            try:
                assert_same_training(baseline, trace)
            except AssertionError as failure:
                advice = (
                    f"If the change is meant, run pytest with {UPDATE_FLAG} to renew {baseline}."
                )
                raise AssertionError(f"{failure}\n{advice}") from None


def _store(trace: Trace, baseline: Path) -> None:
    if not trace.complete:
        raise GlassboostError(
            f"The run in {trace.path} is not complete, so it cannot be a baseline."
        )
    destination, is_complete = LockedFolder(baseline.absolute(), overwrite=True), False
    try:
        destination.publish(_files_of(trace))
        is_complete = True
    finally:
        destination.close(is_complete)


def _files_of(trace: Trace) -> dict[str, bytes]:
    if trace.level == "private":  # Version 1 still holds data values, so redact it.
        return private_view.files_of(private_view.as_private(trace))
    parts = [
        f"{table}/{part.name}"
        for table, n_parts in trace.manifest["parts"].items()
        for part in folder.find_parts(trace.path, table, n_parts)
    ]
    names = [*parts, folder.MODEL, folder.MANIFEST]
    return {name: (trace.path / name).read_bytes() for name in names}
