"""What a cause takes for granted, where a replay could not confirm it."""

from collections.abc import Iterator
from dataclasses import replace

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.replayed.witness import Witness


def with_caveats(found: Divergence, a: Witness, b: Witness, is_first: bool) -> Divergence:
    """Doubts about a whole run are told once, with the first divergence."""
    parts = [found.cause]
    for side in (a, b):
        parts += _of_parameters(found, side)
        parts += _of_data(found, side) if is_first else ()
    return replace(found, cause=" ".join(parts))


def _of_parameters(found: Divergence, side: Witness) -> Iterator[str]:
    for name in found.parameters:
        if name in side.notes.get("inferred", ()):
            yield f"{side.name}'s {name} is inferred from its model."


def _of_data(found: Divergence, side: Witness) -> Iterator[str]:
    if side.holds_bins:
        yield (
            f"{side.name} has only each value's bin edge, from a QuantileDMatrix, so its features "
            "cannot be compared exactly."
        )
    is_refuted = side.trace.provenance("gradient") == "unknown" and not side.is_confirmed(0)
    if is_refuted and found.stage != "gradient":  # That stage's cause says so itself.
        yield (
            f"The data does not give the numbers that {side.name}'s model stores: its trainer "
            "had a rule that glassboost lacks, or it was trained on other data."
        )
