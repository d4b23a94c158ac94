"""A trace in other tools' formats."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from glassboost.exports.csv_files import csv_files
from glassboost.exports.tensorboard import EVENT_FILE, write_events
from glassboost.exports.text import write_text
from glassboost.foundation.atomic_writes import AtomicWrites
from glassboost.foundation.errors import GlassboostError, did_you_mean
from glassboost.observers.text_log import checked_limit
from glassboost.trace.folder import MANIFEST, MODEL
from glassboost.trace.private_view import shareable
from glassboost.trace.reader import Trace

FORMATS = ("csv", "text", "tensorboard")


def export(
    trace: Trace | str | os.PathLike[str],
    out: str | os.PathLike[str],
    format: str = "csv",
    limit: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a trace as "csv", "text" or "tensorboard", all or nothing. Return the files written.

    out : a file for "text", else a folder
    limit : for "text", as for `TextObserver`
    overwrite : replace files of the same names. Other files in the folder are left alone.
    """
    if format not in FORMATS:
        raise GlassboostError(
            f"An export's format is 'csv', 'text' or 'tensorboard', not {format!r}."
            f"{did_you_mean(format, FORMATS)}"
        )
    if checked_limit(limit) is not None and format != "text":
        raise GlassboostError(f"`limit` applies to the format 'text', not to {format!r}.")
    (trace,) = shareable([trace if isinstance(trace, Trace) else Trace(trace)])
    out = Path(out).expanduser()
    writers: dict[Path, Callable[[IO[bytes]], object]]
    if format == "text":
        writers = {out: functools.partial(write_text, trace, limit)}
    elif format == "tensorboard":
        writers = {out / EVENT_FILE: functools.partial(write_events, trace)}
    else:
        writers = {out / name: write for name, write in csv_files(trace).items()}
        if out.resolve() == trace.path.resolve():
            writers.pop(out / MODEL, None)
    try:
        _check_targets(writers, overwrite)
        with AtomicWrites() as writes:
            for path, write in writers.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                with writes.open(path.resolve()) as file:
                    write(file)
    except OSError as error:
        raise GlassboostError(f"Cannot write {out}: {error.strerror or error}.") from error
    return list(writers)


def _check_targets(targets: Iterable[Path], overwrite: bool) -> None:
    for target in targets:
        nearest = next(path for path in target.absolute().parents if path.exists())
        if not nearest.is_dir():
            raise GlassboostError(f"Cannot write {target}: {nearest} is a file, not a folder.")
        if not target.exists():
            continue
        if not target.is_file():
            kind = "a folder" if target.is_dir() else "a device or a pipe"
            raise GlassboostError(f"Cannot write the file {target}: it is {kind}.")
        if _is_of_a_trace(target.resolve()):
            raise GlassboostError(f"{target} is part of a run. Choose another place.")
        if not overwrite:
            raise GlassboostError(
                f"{target} already exists. Choose another place, or ask to overwrite it."
            )


def _is_of_a_trace(path: Path) -> bool:
    if path.suffix == ".parquet":
        return any((parent / MANIFEST).is_file() for parent in path.parents[1:3])
    return path.name in (MANIFEST, MODEL) and (path.parent / MANIFEST).is_file()
