"""Two libraries' models: the settings that differ, each in its own library's words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import COLUMN_SHARES
from glassboost.analysis.view import RunView
from glassboost.replaying.sources import OWN_FORMAT
from glassboost.replaying.sources.changes import title_of

# Parameters that serve one purpose are compared together. Each has the value that switches it off.
_PURPOSES: tuple[dict[str, Any], ...] = (
    {"max_leaves": 0, "max_depth": 0},
    {"eta": None},
    {"min_data_in_leaf": 0, "min_child_weight": 0},
    {"reg_lambda": None},
    {"reg_alpha": 0},
    {"gamma": 0},
    {"max_bin": None},
    {"subsample": 1, "held_out_rows": 0},
    dict.fromkeys(COLUMN_SHARES, 1),
    {"split_score": 0},
)
# Every library has these, and one whose vocabulary does not list them has our names for them.
_OF_EVERY_LIBRARY = ("max_depth", "max_bin")


def with_library_settings(found: Divergence, a: RunView, b: RunView) -> Divergence:
    """Add the settings that differ. Whichever stage comes first, any of them may matter later."""
    if a.library == b.library:
        return found
    phrases, names = [], list[str]()
    for purpose in _PURPOSES:
        x, y = (dict(_settings(run, purpose)) for run in (a, b))
        if [*x.values()] != [*y.values()]:
            phrases.append(f"  {_listed(a, x)} against {_listed(b, y)}")
            names += [run.vocabulary.name(name) for run, own in ((a, x), (b, y)) for name in own]
    heading = f"A is a model of {_title(a)}, and B of {_title(b)}."
    if phrases:
        heading += " These defaults or settings differ, A's first:"
    lines = "\n".join([found.cause, heading, *phrases])
    return replace(found, cause=lines, parameters=tuple(dict.fromkeys(names)))


def _title(run: RunView) -> str:
    return "glassboost" if run.replay is None else title_of(run.library)


def _settings(run: RunView, purpose: dict[str, Any]) -> Iterator[tuple[str, tuple[str, Any]]]:
    """Yield the name of each parameter in use, with its kind and value."""
    params, words = run.params(), run.vocabulary
    for kind, off in purpose.items():
        names = [name for name in run.library_params if words.acts_like[name] == kind]
        if kind in run.trace.params:
            has_it = run.library == OWN_FORMAT or kind in (*words.names, *_OF_EVERY_LIBRARY)
            names = [kind] if has_it else [n for n in names if words.name(n) == kind]
        for name in names:
            if params[name] not in (off, "unset") and not (
                name == "max_bin" and run.tree_method == "exact"
            ):
                yield name, (kind, params[name])


def _listed(run: RunView, settings: dict[str, tuple[str, Any]]) -> str:
    texts = []
    for name, (_, value) in settings.items():
        shown = f"{value:g}" if isinstance(value, float) else value
        doubt = " (its default, assumed)" if run.is_unknown(name) else ""
        texts.append(f"{run.vocabulary.name(name)}={shown}{doubt}")
    return " and ".join(texts) or "none"
