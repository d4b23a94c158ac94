"""A trace's files: a manifest, a model, and Parquet parts that never change once they are there.

The manifest counts each table's parts and is replaced last, so whenever a process dies, the
manifest describes whole files. A part's name holds its checksum.
"""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from glassboost.foundation.atomic_writes import leftover_temp_files, retry_if_locked
from glassboost.foundation.errors import GlassboostError

FORMAT = "glassboost-trace"
MANIFEST = "manifest.json"
MODEL = "model.json"
# Of a command whose dart model had other weights at its best round.
BEST_MODEL = "best_model.json"
# How the training file wrote its numbers and dates. Only the command line's runs have one.
SPELLING = "spelling.json"

TABLE_NAME = re.compile(r"[a-z][a-z0-9_]*")
_PART = re.compile(r"(?P<table>\w+)-(?P<number>\d{6,})-(?P<checksum>[0-9a-f]{8})\.parquet")
# These tables are sorted by feature, so delta encoding keeps millions of features small.
_TABLES_BY_FEATURE = ("profiles", "bin_counts", "cuts")


def new_run_folder(parent: Path) -> Path:
    """Make the next `run-NNNN` in `parent`. Concurrent runs get different numbers."""
    parent.mkdir(parents=True, exist_ok=True)
    number = max(_numbered_runs(parent), default=0)
    while True:
        number += 1
        with suppress(FileExistsError):
            (path := parent / f"run-{number:04}").mkdir()
            return path


def locate(folder: Path) -> Path:
    """Return `folder`, or the only run in it if it is a folder of numbered runs."""
    runs = {} if (folder / MANIFEST).exists() else _numbered_runs(folder)
    if len(runs) > 1:
        raise GlassboostError(
            f"{folder} holds {len(runs)} runs. Name one of them, such as {runs[max(runs)]}."
        )
    return next(iter(runs.values()), folder)


def encode_part(name: str, number: int, table: pa.Table) -> tuple[str, bytes]:
    """Return a part's path within the folder, and its content."""
    encodings = {f.name: "BYTE_STREAM_SPLIT" for f in table.schema if pa.types.is_floating(f.type)}
    if name in _TABLES_BY_FEATURE:
        encodings |= {"feature": "DELTA_BINARY_PACKED", "feature_name": "DELTA_BYTE_ARRAY"}
    elif name.startswith("arrays/"):
        encodings["row"] = "DELTA_BINARY_PACKED"
    text = [f.name for f in table.schema if pa.types.is_string(f.type) and f.name not in encodings]
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=text, column_encoding=encodings)
    content = sink.getvalue().to_pybytes()
    return f"{name}/{Path(name).name}-{number:06}-{zlib.crc32(content):08x}.parquet", content


def read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise GlassboostError(f"There is no trace at {folder}: it is not a folder.")
    try:
        manifest = json.loads(retry_if_locked((folder / MANIFEST).read_bytes))
    except FileNotFoundError:
        raise GlassboostError(f"{folder} is not a trace: it has no {MANIFEST}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise GlassboostError(f"{folder / MANIFEST} is damaged or unreadable: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise GlassboostError(f"{folder} is not a trace: its {MANIFEST} is of another kind.")
    return manifest


def extend_checksum(checksum: int, part: str | Path) -> int:
    """Add a part to a table's checksum, which ties the table's parts to the manifest."""
    return zlib.crc32(Path(part).name.encode(), checksum)


def find_parts(folder: Path, name: str, n_parts: int, checksum: int | None = None) -> list[Path]:
    """Return the first `n_parts` parts of a table, in order."""
    parts = [(int(match["number"]), path) for path, match in _parts_in(folder / name)]
    found = dict(parts)
    for number in range(n_parts):
        if number not in found:
            raise GlassboostError(f"The trace is damaged: {folder / name} has lost part {number}.")
    paths = [found[number] for number in range(n_parts)]
    if len(parts) > len(found) or checksum not in (None, reduce(extend_checksum, paths, 0)):
        raise GlassboostError(
            f"The trace is damaged: {folder / name} holds parts of another run than {MANIFEST} "
            "describes. Was one run copied or merged over another?"
        )
    return paths


def read_part(path: Path) -> pa.Table:
    try:
        content = path.read_bytes()
        if not path.stem.endswith(f"{zlib.crc32(content):08x}"):
            raise GlassboostError("its content does not match the checksum in its name")
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except FileNotFoundError:
        raise GlassboostError(
            f"The trace's part {path} is gone. If a new run has replaced this one, open it again."
        ) from None
    except (OSError, ValueError, pa.ArrowException) as error:
        raise GlassboostError(f"The trace's part {path} is damaged: {error}.") from None


def holds_trace(folder: Path) -> bool:
    """A trace whose manifest is lost or damaged is recognised by its `datasets` table."""
    try:
        return bool(read_manifest(folder))
    except GlassboostError:
        return any(_parts_in(folder / "datasets"))


def drafts_in(folder: Path) -> list[Path]:
    """Return the temporary files that killed writers left in the trace's top folder."""
    return [
        path for name in (MANIFEST, MODEL, SPELLING) for path in leftover_temp_files(folder / name)
    ]


def delete_parts(folder: Path) -> None:
    """Delete every table's parts, and its folder unless that holds other files."""
    for table in [*folder.glob("arrays/*"), *folder.iterdir()]:
        if table.is_dir() and not table.is_symlink():
            parts = [
                *(path for path, _ in _parts_in(table)),
                *leftover_temp_files(table / table.name),
            ]
            for path in parts:
                retry_if_locked(path.unlink)
            if parts or table.name == "arrays":
                with suppress(OSError):
                    table.rmdir()


def _numbered_runs(parent: Path) -> dict[int, Path]:
    paths = parent.glob("run-*")
    return {int(path.name[4:]): path for path in paths if path.name[4:].isdecimal()}


def _parts_in(table: Path) -> Iterator[tuple[Path, re.Match[str]]]:
    try:
        paths = list(table.glob("*.parquet"))
    except FileNotFoundError:  # A new run has just replaced this one.
        return
    for path in paths:
        if (match := _PART.fullmatch(path.name)) and match["table"] == table.name:
            yield path, match
