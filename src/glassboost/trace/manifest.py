"""Creates `manifest.json`, checks its version, and reads its schema."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glassboost.data.schema import MissingRules, Schema
from glassboost.events import Run
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.version import __version__
from glassboost.trace import folder
from glassboost.trace.manifest_checks import ADDED_PARAMETERS, OPTIONAL_RULES, check_entries

# A reader ignores entries, tables and columns that it does not know, so adding one needs no new
# version. Changing what one means does, and so does changing a hash.
FORMAT_VERSION = 1
# Version 2 changed only what a private trace holds, so the other levels stay readable as version 1.
PRIVATE_VERSION = 2


def first_manifest(run: Run, level: str) -> dict[str, Any]:
    schema = run.model.schema
    missing = {k: v for k, v in schema.missing._asdict().items() if v or k not in OPTIONAL_RULES}
    return {
        "format": folder.FORMAT,
        "format_version": FORMAT_VERSION,
        "library_version": __version__,
        "level": level,
        "state": "running",
        "error": None,
        "first_iteration": run.first_iteration,
        "n_iterations": 0,
        "params": dict(run.params),
        "custom_objective": run.custom_objective,
        "rules_version": run.rules_version,
        "schema": {
            "n_columns": schema.n_columns,
            "names": schema.names,
            "types": schema.types,
            "categories": {str(column): names for column, names in schema.categories.items()},
            # The digests are of the data as the model read it. JSON has no infinity.
            "missing": missing | {"markers": [*map(repr, schema.missing.markers)]},
        },
        "eval_names": run.eval_names,
        "n_workers": run.collective.size,
        "intercept": None,
        "keywords": {},
    } | _starting_biases(run)


def _starting_biases(run: Run) -> dict[str, Any]:
    """A trace's model has only the last position biases, and recomputing needs the first."""
    block = run.model.objective if run.first_iteration else {}
    return (
        {"position_biases": {key: block[key] for key in ("ti+", "tj-")}} if block.get("ti+") else {}
    )


def checked(manifest: dict[str, Any], path: Path) -> dict[str, Any]:
    """Validate `manifest` and return it, with defaults for entries that older releases omit."""
    version = manifest.get("format_version")
    newest = PRIVATE_VERSION if manifest.get("level") == "private" else FORMAT_VERSION
    if isinstance(version, int) and version > newest:
        raise GlassboostError(
            f"The trace in {path} has format version {version}, which is newer than this "
            f"glassboost ({__version__}) reads: {newest}. Upgrade glassboost."
        )
    manifest.setdefault("rules_version", 1)
    if isinstance(manifest.get("schema"), dict):
        no_rules = {"markers": [], "zero_edges": [], "zero_is_absent": False}
        manifest["schema"].setdefault("missing", no_rules)
    check_entries(manifest, version == PRIVATE_VERSION, path)
    for name in ADDED_PARAMETERS:
        default = getattr(Params, name)
        manifest["params"].setdefault(name, [] if default == () else default)
    return manifest


def schema_of(manifest: Mapping[str, Any]) -> Schema:
    entry = manifest["schema"]
    names, types = (tuple(entry[key]) if entry[key] else None for key in ("names", "types"))
    categories = {int(column): tuple(known) for column, known in entry["categories"].items()}
    missing = entry["missing"]
    markers, edges = tuple(map(float, missing["markers"])), tuple(sorted(missing["zero_edges"]))
    optional = {key: missing[key] for key in OPTIONAL_RULES if key in missing}
    rules = MissingRules(markers, edges, missing["zero_is_absent"], **optional)
    return Schema(int(entry["n_columns"]), names, types, categories, missing=rules)
