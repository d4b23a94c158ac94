"""What there is to go on: a trace and, where they can be had, its training rows."""

from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from glassboost.analysis.classes import tree_classes
from glassboost.data.meta import Meta
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.replaying.opening import open_trace
from glassboost.trace.privacy import READING_NOTE
from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix

GIVE_DATA = "give the training data (--data FILE, or data=dtrain)"
_DOUBTS = {
    ("node",): "Nodes' sums and gains are over all rows, and may not be the trainer's.",
    ("cuts",): "Splits that lost were sought at stand-in cuts.",
    ("gamma", "min_child_weight", "max_depth"): "Stop reasons rest on inferred or default limits.",
}


class Evidence:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @cached_property
    def with_data(self) -> Trace | None:
        """The trace, opened with its training matrix: the one given, or the one that it stores."""
        if self.trace.is_redacted:  # It has no model to send the rows through.
            return None
        if self.trace.data is not None:
            return self.trace
        if "input" not in self.trace.manifest["keywords"]:
            return None
        try:
            return open_trace(self.trace.path, _stored_matrix(self.trace))
        except GlassboostError:  # The recorder was told to store only some of the matrix.
            return None

    @property
    def how_to_get_rows(self) -> str:
        return "record the run at level 'summary'" if self.trace.is_redacted else GIVE_DATA

    def params(self, iteration: int) -> Params:
        return self.trace.resolved_params(iteration)

    def class_of_tree(self, tree: int) -> str | None:
        names = tree_classes(self.trace)
        return names[tree] if tree < len(names) else None

    def row_caveats(self) -> list[str]:
        """Say so if rows' numbers are not those that the trace's own tables use."""
        if self.trace.is_data_reordered:
            return ["These are the run's rows in another order. They are numbered as given here."]
        return []

    def caveats(self) -> list[str]:
        """Say what a trace that was not recorded in training does not know for sure."""
        doubts = [
            doubt
            for quantities, doubt in _DOUBTS.items()
            if {"inferred", "unknown"} & set(map(self.trace.provenance, quantities))
        ]
        if doubts:
            doubts = [" ".join(["glassboost did not train this model.", *doubts])]
        if self.trace.is_redacted:
            doubts.append(READING_NOTE)
        if not self.trace.complete:
            doubts.append(f"The run is not complete: it is {self.trace.manifest['state']}.")
        return doubts


def whole_number(number: Any, allowed: range, noun: str, owner: str) -> int:
    if isinstance(number, Integral) and int(number) in allowed:
        return int(number)
    if len(allowed) > 1:
        held = f"its {noun}s are {allowed[0]} to {allowed[-1]}"
    else:
        held = f"its only {noun} is {allowed[0]}" if allowed else "it has none"
    raise GlassboostError(f"{owner} has no {noun} {number!r}: {held}.")


def label_of(meta: Meta, row: int) -> Any:
    """Return a row's label: a number, or a list for several labels or for survival bounds."""
    if meta.label_lower_bound is not None and meta.label_upper_bound is not None:
        return [float(meta.label_lower_bound[row]), float(meta.label_upper_bound[row])]
    return None if meta.label is None else meta.label[row].squeeze().tolist()


def _stored_matrix(trace: Trace) -> "DMatrix":
    from glassboost.data.dmatrix import DMatrix

    def stored(keyword: str) -> Any:
        return trace.get(keyword).copy() if keyword in trace.manifest["keywords"] else None

    # Passing through a matrix of plain numbers validates what came from the disk.
    weight, groups, bounds = stored("weight"), stored("group"), stored("label_bounds")
    plain = DMatrix(
        stored("input"),
        stored("label"),
        weight=weight if weight is None or groups is None else weight[groups[:-1]],
        base_margin=stored("offset"),
        group=None if groups is None else np.diff(groups),
        label_lower_bound=None if bounds is None else bounds[:, 0],
        label_upper_bound=None if bounds is None else bounds[:, 1],
        feature_types=trace.schema.types,
        enable_categorical=True,
    )
    return DMatrix.from_block(next(plain.blocks()), trace.schema, plain.meta)
