"""The text log of a recorded run: what `TextObserver` writes, as far as the trace holds it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

from glassboost import events
from glassboost.events import Event
from glassboost.observers.text_log import TextLog
from glassboost.trace import tables
from glassboost.trace.guessed_cuts import GuessedCuts
from glassboost.trace.reader import Trace

_COORDINATES = ("iteration", "tree", "node", "dataset")
# These tables summarise arrays, so a change shows even if the arrays were not stored.
_DERIVED = {"summaries": "row_summaries", "trees": "tree_digests", "tree_cuts": "cuts_digests"}


def write_text(trace: Trace, limit: int | None, file: IO[bytes]) -> None:
    log = TextLog(lambda text: file.write(text.encode(errors="backslashreplace")), limit)
    places, guessed = _places_by_round(trace), GuessedCuts(trace)

    def add(iteration: int | None, keywords: tuple[str, ...]) -> None:
        for keyword in keywords:
            for place in places.get((iteration, keyword), ()):
                array = trace.get(keyword, **place)
                array = guessed.marked_records(array, iteration, place.get("tree"))
                log.add(Event(keyword, array, **place))

    log.start(trace.params, trace.schema, trace.has_custom_objective)
    add(None, events.RUN_KEYWORDS)
    # An unfinished round may have summaries that show why it failed.
    for iteration in [*trace.iterations, trace.iterations.stop]:
        add(iteration, events.KEYWORDS)
        if (iteration, "gradient") not in places:
            for event in _derived(trace, iteration):
                log.add(event)
        if iteration in trace.iterations:
            log.reconfigure(trace.params_at(iteration))
            log.end_round(iteration)
    add(None, events.CLOSING_KEYWORDS)
    log.finish(trace.state)


def _places_by_round(trace: Trace) -> dict[tuple[int | None, str], list[dict[str, Any]]]:
    """Return the coordinates at which each keyword is stored, in the order of recording."""
    held = _distinct(trace, "array_index", ("keyword", *_COORDINATES))
    for keyword, name in tables.TABLE_OF.items():
        held += [{"keyword": keyword, **place} for place in _distinct(trace, name)]
    if len(trace.table("cuts")):
        held.append({"keyword": "quantile_sketch"})
    if trace.intercept is not None:
        held.append({"keyword": "intercept"})
    places = defaultdict(list)
    for place in held:
        places[place.get("iteration"), place.pop("keyword")].append(place)
    return places


def _distinct(trace: Trace, name: str, columns: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    table, columns = trace.table(name), columns or tables.LAYOUTS[name][0]
    if not columns:
        return [{}] if len(table) else []
    rows = dict.fromkeys(zip(*(table[column].to_pylist() for column in columns), strict=True))
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _derived(trace: Trace, iteration: int) -> Iterator[Event]:
    for name, title in _DERIVED.items():
        rows = trace.select(name, iteration=iteration)
        yield Event(
            title, tables.records_of(rows, tables.LAYOUTS[name][1], trace.schema), iteration
        )
