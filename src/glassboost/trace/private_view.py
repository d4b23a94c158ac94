"""Converts a trace to a private one in memory, to share it or compare it with a private one."""

import copy
from collections.abc import Sequence
from typing import Any

from glassboost.trace import folder, manifest
from glassboost.trace.privacy.redactor import Redactor
from glassboost.trace.reader import Trace
from glassboost.trace.writer import manifest_bytes


def as_private(trace: Trace) -> Trace:
    """Return what a private recording of the same run would hold."""
    if trace.is_redacted:
        return trace
    redactor = Redactor(trace.manifest)
    names = [name for name in trace.manifest["parts"] if not name.startswith("arrays/")]
    tables = redactor.tables({name: trace.table(name) for name in names})
    view = copy.copy(trace)
    vars(view).pop("model", None)
    vars(view).pop("cuts", None)
    view.manifest = redactor.manifest(trace.manifest, trace.attributes)
    view.manifest["parts"] = dict.fromkeys(tables, 1)
    view.schema, view.params = manifest.schema_of(view.manifest), view.manifest["params"]
    view.level = "private"
    view.attach(None, obj=trace.obj)
    view._tables, view._parts = tables, {name: trace._parts.get(name, []) for name in tables}
    return view


def shareable(traces: Sequence[Trace]) -> list[Trace]:
    """Make all traces private if one is: the others may have been trained on the same rows."""
    is_private = any(trace.level == "private" for trace in traces)
    return [as_private(trace) if is_private else trace for trace in traces]


def files_of(view: Trace) -> dict[str, bytes]:
    """Return the files that store the result of `as_private`, by their paths within the trace."""
    files: dict[str, bytes] = {}
    entries: dict[str, Any] = {"parts": {}, "checksums": {}}
    for name in view.manifest["parts"]:
        path, content = folder.encode_part(name, 0, view.table(name))
        files[path] = content
        entries["parts"][name], entries["checksums"][name] = 1, folder.extend_checksum(0, path)
    return files | {folder.MANIFEST: manifest_bytes(view.manifest | entries)}
