"""What is added to a cause when a run is a replay: its assumptions, and known library changes."""

from collections.abc import Iterator
from dataclasses import replace

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.inputs import compare_inputs
from glassboost.analysis.diff.search_space import SearchSpace
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.view import RunView
from glassboost.analysis.view.mismatch import is_mismatch
from glassboost.replaying.sources.changes import ReplayedRun, known_changes


def with_caveats(found: Divergence, a: RunView, b: RunView, is_first: bool) -> Divergence:
    """Add the caveats to a cause. Those about a whole run go only with the first divergence."""
    parts = [found.cause]
    for run in (a, b):
        inferred = filter(run.was_inferred, found.parameters)
        parts += [f"{run.name}'s {name} is inferred from its model." for name in inferred]
        if is_first:
            parts += _doubts_about_data(found, run)
    lines = [paragraph(*parts)]
    if (x := _as_replayed(a)) and (y := _as_replayed(b)):
        lines += known_changes(found.stage, x, y)
    return _with_unknown_input(replace(found, cause="\n".join(lines)), a, b)


def _with_unknown_input(found: Divergence, a: RunView, b: RunView) -> Divergence:
    """Data that does not fit a model says nothing of its input, which may be the real cause."""
    if not (is_mismatch(a) or is_mismatch(b)):
        return found
    if found.stage == "input" and not compare_inputs(a, b):  # The slips are the divergence.
        return found
    return replace(
        found,
        verified=tuple(name for name in found.equal_before if name != "input"),
        # Equal stored sums and splits leave no room for another input.
        is_guess=found.is_guess or found.stage not in ("leaf", "length"),
    )


def _doubts_about_data(found: Divergence, run: RunView) -> Iterator[str]:
    if run.has_binned_input:
        yield (
            f"{run.name} has only each value's bin edge, from a QuantileDMatrix, so its features "
            "cannot be compared exactly."
        )
    if run.replay and (slip := run.replay.slip):
        if slip.about(run.name) not in found.cause:
            yield f"The data does not fit {run.name}'s model. {slip.about(run.name)}"
    elif is_mismatch(run) and found.stage != "gradient":  # That stage's cause already says so.
        yield (
            f"The data does not give the numbers that {run.name}'s model stores: its trainer "
            "had a rule that glassboost lacks, or it was trained on other data."
        )


def _as_replayed(run: RunView) -> ReplayedRun | None:
    if run.replay is None or run.is_redacted or not run.has_begun:
        return None
    return ReplayedRun(
        run.replay,
        run.trace.model,
        run.params(),
        samples_columns=SearchSpace(run).samples_columns,
        has_schedule=len(set(run.schedule.values())) > 1,
    )
