"""Recomputes the arrays that a trace did not store, from its model and its training data.

Margins, losses, leaves and outputs need only the model. For the other arrays their round is grown
again. Each result is checked against the trace's digests before it is returned.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glassboost import events
from glassboost.data.dmatrix import DMatrix
from glassboost.events import Dispatcher, Event, Listener, Observer
from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.threads import thread_count
from glassboost.model.predict import leaf_indices
from glassboost.objectives import Objective, Task, make_objective
from glassboost.replaying.columns import in_model_order
from glassboost.replaying.data_check import check_data
from glassboost.replaying.digest_check import DigestCheck
from glassboost.replaying.read_ahead import Slot, slots_to_keep
from glassboost.replaying.regrow import Regrower, copy_rounds, tree_indices
from glassboost.trace.reader import Trace
from glassboost.training.data_events import announce_given
from glassboost.training.first_model import tree_outputs
from glassboost.training.margins import MarginCache
from glassboost.training.trainer import CustomObjective

Place = Mapping[str, Any]


def attach_data(
    trace: Trace, data: DMatrix, evals: Sequence[tuple[DMatrix, str]], obj: CustomObjective | None
) -> None:
    """Check that these are the run's matrices, and let `trace.get` recompute from them."""
    recomputer = None
    if trace.is_replayed:  # A replay matches columns to the model's by name.
        data = in_model_order(data, trace.schema)
        evals = [(in_model_order(matrix, trace.schema), name) for matrix, name in evals]
    if trace.is_redacted:  # It has no model to recompute from.
        check_data(trace, data, None, thread_count(None))
    else:
        recomputer = Recomputer(trace, data, evals, obj)
    trace.attach(data, evals, obj, recomputer)


class Recomputer:
    """Recomputes a trace's arrays on request.

    Reading rounds in ascending order is fastest, as each continues from the last margins.
    """

    def __init__(
        self,
        trace: Trace,
        data: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        obj: CustomObjective | None,
    ) -> None:
        self._trace, self._data, self._obj = trace, data, obj
        self._n_threads = thread_count(None)
        self._profiler = check_data(trace, data, None, self._n_threads)
        for matrix, name in evals:
            check_data(trace, matrix, name, self._n_threads)
        self._sets = {None: data} | {name: matrix for matrix, name in evals}
        self._digests = DigestCheck(trace, self._profiler, self._n_threads)
        self._margins: MarginCache | None = None
        self._model = trace.model.select_rounds(range(0))
        self._regrower: Regrower | None = None
        self._collected: _Collector | None = None
        self._last_asked: Slot | None = None

    @property
    def is_reordered(self) -> bool:
        return self._digests.is_reordered

    def get(self, keyword: str, place: Place) -> Any:
        """Return the event's array, or None if the run had no such event."""
        if "iteration" not in place:
            return self._from_matrix(keyword)
        if "tree" in place and not self._has_tree(place["iteration"], place["tree"]):
            return None
        match keyword:
            case "prediction":
                return self._margin(place["iteration"]).copy()
            case "loss":
                return self._loss(place["iteration"])
            case "position":
                return self._position(place["iteration"], place["tree"])
            case "output":
                return self._output(place["iteration"], place["dataset"])
        slot = (place["tree"], place.get("node")) if "tree" in place else None
        return self._grown(keyword, place["iteration"], slot)

    def _has_tree(self, iteration: int, tree: int) -> bool:
        return len(self._trace.select("trees", iteration=iteration, tree=tree)) > 0

    def _from_matrix(self, keyword: str) -> Any:
        if keyword == "row_key":
            return self._profiler.row_keys
        seen: list[Event] = []
        announce_given(Dispatcher([Observer(seen.append, keyword)]), self._data, self._trace.schema)
        pages = [event.array for event in seen]
        if len(pages) <= 1:
            return pages[0] if pages else None
        if isinstance(pages[0], np.ndarray):
            return np.concatenate(pages)
        from scipy.sparse import vstack

        return vstack(pages, format="csr")

    # Arrays that need only the model, whichever library and objective trained it

    def _objective(self, iteration: int) -> Objective:
        return make_objective(self._trace.resolved_params(iteration))

    def _margin(self, iteration: int, dataset: str | None = None) -> Floats:
        """Return the margin that round `iteration` starts from. The next call may change it."""
        if self._margins is None or self._model.n_rounds > iteration:
            self._model = self._trace.model.select_rounds(range(0))
            self._margins = MarginCache(self._model, self._objective(self._trace.iterations[0]))
        copy_rounds(self._trace, self._model, iteration)
        margin = self._margins.margin(self._sets[dataset], self._n_threads)
        if dataset is None and iteration in self._trace.iterations:
            self._digests.check_round("prediction", margin, iteration)
        return margin

    def _loss(self, iteration: int) -> Array | None:
        if self._trace.has_custom_objective:
            raise GlassboostError("The run had a custom objective, which gives no loss.")
        task = Task(self._data.meta, self._n_threads)
        loss = self._objective(iteration).loss(self._margin(iteration), task)
        # A large run records the loss only every few rounds. The margin is always checked.
        if len(self._trace.select("summaries", iteration=iteration, quantity="loss")):
            self._digests.check_round("loss", loss, iteration)
        return loss

    def _position(self, iteration: int, tree: int) -> Array:
        model = self._trace.model
        index = tree_indices(self._trace, iteration)[tree]
        leaves = [
            leaf_indices(model, block, range(index, index + 1), self._n_threads)[:, 0]
            for block in self._data.blocks(model.schema)
        ]
        position = np.concatenate(leaves)
        self._digests.check_tree("position", position, iteration, tree)
        return position

    def _output(self, iteration: int, dataset: str | None) -> Floats:
        if dataset not in self._sets:
            raise GlassboostError(
                f"Recomputing the output on {dataset!r} needs that matrix: "
                f"`open_trace(path, data=dtrain, evals=[(matrix, {dataset!r})])`."
            )
        # Outputs have no digest, so check the margin, positions and leaves that they come from.
        self._margin(iteration)
        for tree, index in enumerate(tree_indices(self._trace, iteration)):
            self._position(iteration, tree)
            recorded = self._trace.get("tree", iteration, tree)
            values = self._trace.model.trees[index].value
            if not np.array_equal(values.ravel(), recorded["leaf_value"].ravel()):
                raise self._digests.mismatch_error("leaf values", iteration)
        margin = self._margin(iteration + 1, dataset)
        output = self._objective(iteration).transform(margin, self._n_threads)
        return output[:, 0] if output.shape[1] == 1 else output

    # Arrays that need their round to be grown again

    def _grown(self, keyword: str, iteration: int, slot: Slot | None) -> Any:
        """Return one of a round's arrays. `slot` is None for an array of the whole round."""
        kept = self._collected
        if kept is not None and (kept.keyword, kept.iteration) != (keyword, iteration):
            kept = self._last_asked = None
        if kept is None or (slot is not None and slot not in kept.depths):
            self._check_can_regrow(keyword)
            depths = {} if slot is None else self._slots_to_keep(keyword, iteration, slot)
            if slot is not None and not depths:
                return None
            kept = _Collector(self._trace, self._digests, keyword, iteration, depths)
            self._regrow(kept)
        self._last_asked = slot
        return kept.arrays.get(slot)

    def _regrow(self, collector: "_Collector") -> None:
        # The regrower is put back only after success, as an error may leave it in mid-round.
        regrower, self._regrower, self._collected = self._regrower, None, None
        if regrower is None or regrower.next_round > collector.iteration:
            del regrower  # Free its buffers before the new one allocates its own.
            regrower = Regrower(self._trace, self._data, collector.iteration, self._obj)
        regrower.skip_to(collector.iteration)
        regrower.grow([collector])
        self._regrower, self._collected = regrower, collector

    def _slots_to_keep(self, keyword: str, iteration: int, slot: Slot) -> dict[Slot, int | None]:
        trace = self._trace
        n_outputs = tree_outputs(trace.resolved_params(iteration), trace.model)
        bytes_each = {
            "histogram": 16 * n_outputs * len(trace.cuts.values),
            "quantile_sketch": 24 * len(trace.cuts.values),
            "split_candidates": events.CANDIDATE.itemsize * trace.schema.n_columns,
            "columns": 4 * trace.schema.n_columns,
            "sample": self._data.num_row(),
        }[keyword]
        nodes = trace.select("nodes", iteration=iteration)
        return slots_to_keep(nodes, slot, self._last_asked, bytes_each)

    def _check_can_regrow(self, keyword: str) -> None:
        if self._trace.is_replayed and self._trace.model.has_weighted_trees:
            raise GlassboostError(
                f"Recomputing {keyword!r} would need dart's drops. "
                "Replay the model with level='full'."
            )
        if keyword in ("sample", "columns") and not _is_recorded(self._trace, keyword):
            raise GlassboostError(f"A model file does not hold the {keyword!r} that was drawn.")
        if self._trace.has_custom_objective and self._obj is None:
            raise GlassboostError(
                f"The run had a custom objective, so recomputing {keyword!r} needs that function "
                "as well as the data: `open_trace(path, data=dtrain, obj=objective)`."
            )


def _is_recorded(trace: Trace, keyword: str) -> bool:
    """Whether the trace knows its trees' "sample" or "columns". A replay may not."""
    count = {"sample": "n_sampled_rows", "columns": "n_columns"}[keyword]
    return -1 not in trace.table("trees")[count].to_pylist()


class _Collector(Listener):
    """Keeps one keyword's arrays of one round, and checks the arrays that they are built from.

    depths : the slots to keep, with the depth of each. It is empty for an array of the whole round.
    """

    def __init__(
        self,
        trace: Trace,
        digests: DigestCheck,
        keyword: str,
        iteration: int,
        depths: Mapping[Slot, int | None],
    ) -> None:
        self.keyword, self.iteration, self.depths = keyword, iteration, depths
        self.arrays: dict[Slot | None, Any] = {}
        self._digests, self._wanted_depths = digests, set(depths.values())
        self._checked = ["prediction", "gradient", "hessian"]
        if keyword in (*events.TREE_KEYWORDS, "quantile_sketch"):
            self._checked += [name for name in ("sample", "columns") if _is_recorded(trace, name)]
            self._checked += ["quantile_sketch", "position"]

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return iteration is not None and (keyword == self.keyword or keyword in self._checked)

    def wants_depth(self, depth: int) -> bool:
        return depth in self._wanted_depths

    def handle(self, event: Event) -> None:
        if event.keyword in self._checked:
            if event.tree is None:
                self._digests.check_round(event.keyword, event.array, self.iteration)
            else:
                self._digests.check_tree(event.keyword, event.array, self.iteration, event.tree)
        slot = None if event.tree is None else (event.tree, event.node)
        if event.keyword == self.keyword and (slot is None or slot in self.depths):
            self.arrays[slot] = event.array
