"""Arrays that a trace did not store, rebuilt by training their round again.

Training has no hidden state, so a round follows from the trees before it, the data, the cuts and
the parameters. What comes out is compared with the round's recorded digests before it is shown.
"""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from glassboost import events
from glassboost.data.dmatrix import DMatrix
from glassboost.events import Dispatcher, Event, Listener, Observer
from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.foundation.params import Params, resolve
from glassboost.foundation.threads import thread_count
from glassboost.grow.builder import ForcedTrees
from glassboost.model.ensemble import Model
from glassboost.model.predict import leaf_indices
from glassboost.objectives import Task, make_objective
from glassboost.replaying.columns import in_model_order
from glassboost.replaying.data_check import check_data
from glassboost.replaying.read_ahead import Slot, slots_to_keep
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources.protocol import adapter_of
from glassboost.trace import summaries
from glassboost.trace.reader import Trace
from glassboost.trace.summaries import Summarizer
from glassboost.training.data_events import announce_given
from glassboost.training.first_model import tree_outputs
from glassboost.training.margins import MarginCache
from glassboost.training.trainer import Trainer

Place = Mapping[str, Any]


def open_trace(
    path: str | os.PathLike[str],
    data: DMatrix | None = None,
    evals: Sequence[tuple[DMatrix, str]] = (),
    obj: Callable[..., Any] | None = None,
) -> Trace:
    """Open the trace in the folder `path`, as it is now: the run may still be going on.

    data : the training matrix. With it, `get` recomputes the arrays that were not stored.
    evals, obj : as given to `train`; needed only to recompute what depends on them
    """
    trace, recomputer = Trace(path), None
    if trace.is_replayed and data is not None:  # As the replay took them.
        data = in_model_order(data, trace.schema)
        evals = [(in_model_order(matrix, trace.schema), name) for matrix, name in evals]
    if data is not None and trace.is_redacted:  # It has no model to recompute from.
        check_data(trace, data, None, thread_count(None))
    elif data is not None:
        recomputer = Recomputer(trace, data, evals, obj)
    trace.attach(data, evals, obj, recomputer)
    return trace


class Recomputer:
    """Reading rounds in ascending order is cheapest: margins then carry over."""

    def __init__(
        self,
        trace: Trace,
        data: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        obj: Callable[..., Any] | None,
    ) -> None:
        self._trace, self._data, self._obj = trace, data, obj
        self._n_threads = thread_count(None)
        self._profiler = check_data(trace, data, None, self._n_threads)
        for matrix, name in evals:
            check_data(trace, matrix, name, self._n_threads)
        self._sets = {None: data} | {name: matrix for matrix, name in evals}
        self._summarizer = Summarizer(self._profiler.row_keys, self._n_threads)
        self._margins: MarginCache | None = None
        self._model = trace.model.select_rounds(range(0))
        self._trainer: Trainer | None = None
        self._last_grown: _Witness | None = None
        self._last_asked: Slot | None = None

    @property
    def is_reordered(self) -> bool:
        order = self._trace.select("datasets", dataset=None)["order_digest"][0].as_py()
        return bool(order != self._profiler.dataset(False)["order_digest"])

    def get(self, keyword: str, place: Place) -> Any:
        """Return the event's array, or None if the run had no such event."""
        if "iteration" not in place:
            return self._given(keyword)
        if "tree" in place and not len(self._recorded_tree(place["iteration"], place["tree"])):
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

    def _given(self, keyword: str) -> Any:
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

    # What follows from the model alone, whoever trained it and with whatever objective.

    def _margin(self, iteration: int, dataset: str | None = None) -> Floats:
        """Return the borrowed margin that round `iteration` starts from."""
        if self._margins is None or self._model.n_rounds > iteration:
            self._model = self._trace.model.select_rounds(range(0))
            objective = make_objective(self._params(self._trace.iterations[0]))
            self._margins = MarginCache(self._model, objective)
        self._catch_up(self._model, iteration)
        margin = self._margins.margin(self._sets[dataset], self._n_threads)
        if dataset is None and iteration in self._trace.iterations:
            self.verify("prediction", margin, iteration)
        return margin

    def _loss(self, iteration: int) -> Array | None:
        if self._trace.manifest["custom_objective"]:
            raise GlassboostError("The run had a custom objective, which gives no loss.")
        task = Task(self._data.meta, self._n_threads)
        loss = make_objective(self._params(iteration)).loss(self._margin(iteration), task)
        # A large run has no digest of every round's loss. That of its margin has been checked.
        if len(self._trace.select("summaries", iteration=iteration, quantity="loss")):
            self.verify("loss", loss, iteration)
        return loss

    def _position(self, iteration: int, tree: int) -> Array:
        model = self._trace.model
        index = self._trees_of(iteration)[tree]
        leaves = [
            leaf_indices(model, block, range(index, index + 1), self._n_threads)[:, 0]
            for block in self._data.blocks(model.schema)
        ]
        position = np.concatenate(leaves)
        self.verify_tree("position", position, iteration, tree)
        return position

    def _output(self, iteration: int, dataset: str | None) -> Floats:
        if dataset not in self._sets:
            raise GlassboostError(
                f"Recomputing the output on {dataset!r} needs that matrix: "
                f"`open_trace(path, data=dtrain, evals=[(matrix, {dataset!r})])`."
            )
        # Outputs have no digest, but all that they follow from can be checked.
        self._margin(iteration)
        for tree, index in enumerate(self._trees_of(iteration)):
            self._position(iteration, tree)
            recorded = self._trace.get("tree", iteration, tree)
            values = self._trace.model.trees[index].value
            if not np.array_equal(values.ravel(), recorded["leaf_value"].ravel()):
                raise self._mismatch("leaf values", iteration)
        margin = self._margin(iteration + 1, dataset)
        output = make_objective(self._params(iteration)).transform(margin, self._n_threads)
        return output[:, 0] if output.shape[1] == 1 else output

    # What takes the trainer.

    def _grown(self, keyword: str, iteration: int, slot: Slot | None) -> Any:
        """Return one of a round's arrays. `slot` is None for an array of the whole round."""
        witness = self._last_grown
        if witness is not None and (witness.keyword, witness.iteration) != (keyword, iteration):
            witness = self._last_asked = None
        if witness is None or (slot is not None and slot not in witness.depths):
            self._refuse_what_is_unknown(keyword)
            depths = {} if slot is None else self._slots_to_keep(keyword, iteration, slot)
            if slot is not None and not depths:
                return None
            witness = _Witness(self, keyword, iteration, depths)
            # An error leaves no trainer half advanced.
            trainer, self._trainer, self._last_grown = self._trainer, None, None
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", GlassboostWarning)  # The run has said all that.
                if trainer is not None and trainer.model.n_rounds > iteration:
                    trainer = None  # Its buffers go before a new one takes its own.
                trainer = self._trainer_at(iteration, trainer)
                with trainer.watched_by([witness]):
                    self._boost(trainer)
            self._trainer, self._last_grown = trainer, witness
        self._last_asked = slot
        return witness.arrays.get(slot)

    def _slots_to_keep(self, keyword: str, iteration: int, slot: Slot) -> dict[Slot, int | None]:
        trace = self._trace
        n_outputs = tree_outputs(self._params(iteration), trace.model)
        bytes_each = {
            "histogram": 16 * n_outputs * len(trace.cuts.values),
            "split_candidates": events.CANDIDATE.itemsize * trace.schema.n_columns,
            "columns": 4 * trace.schema.n_columns,
            "sample": self._data.num_row(),
        }[keyword]
        nodes = trace.select("nodes", iteration=iteration)
        return slots_to_keep(nodes, slot, self._last_asked, bytes_each)

    def _refuse_what_is_unknown(self, keyword: str) -> None:
        if any(tree.weight != 1 for tree in self._trace.model.trees):
            raise GlassboostError(
                f"Recomputing {keyword!r} would need dart's drops. "
                "Replay the model with level='full'."
            )
        if keyword in ("sample", "columns") and not self.knows_draw(keyword):
            raise GlassboostError(f"A model file does not hold the {keyword!r} that was drawn.")
        if self._trace.manifest["custom_objective"] and self._obj is None:
            raise GlassboostError(
                f"The run had a custom objective, so recomputing {keyword!r} needs that function "
                "as well as the data: `open_trace(path, data=dtrain, obj=objective)`."
            )

    def knows_draw(self, keyword: str) -> bool:
        """A replay leaves out the rows or columns that another trainer drew."""
        count = {"sample": "n_sampled_rows", "columns": "n_columns"}[keyword]
        return -1 not in self._trace.table("trees")[count].to_pylist()

    def _trainer_at(self, iteration: int, trainer: Trainer | None) -> Trainer:
        trace = self._trace
        known = min(iteration, trace.model.n_rounds)
        if trainer is None:
            trainer = Trainer(
                self._params(iteration),
                self._data,
                trace.model.select_rounds(range(known)),
                custom_objective=trace.manifest["custom_objective"],
                cuts=trace.cuts,
                rules_version=trace.manifest["rules_version"],
            )
        self._catch_up(trainer.model, known)
        while trainer.model.n_rounds < iteration:
            self._boost(trainer)
        return trainer

    def _boost(self, trainer: Trainer) -> None:
        trainer.reconfigure(self._params(trainer.model.n_rounds))
        if self._trace.manifest["origin"] != "training":
            trees = self._trees_of(trainer.model.n_rounds)
            record = ReplayRecord.of(self._trace.manifest)
            steps = record is not None and adapter_of(record.library).steps_light_roots
            forced = self._trace.model.trees[trees.start : trees.stop]
            trainer.boost(forced=ForcedTrees(forced, steps_light_roots=steps))
        elif not self._trace.manifest["custom_objective"] or self._obj is None:
            trainer.boost()
        else:
            trainer.boost(trainer.custom_gradients(self._obj))

    def _params(self, iteration: int) -> Params:
        given = {k: v for k, v in self._trace.params_at(iteration).items() if v not in (None, [])}
        return resolve(given | {"device": "cpu", "nthread": self._n_threads}, self._trace.schema)

    def _catch_up(self, model: Model, n_rounds: int) -> None:
        whole = self._trace.model
        for iteration in range(model.n_rounds, n_rounds):
            trees = self._trees_of(iteration)
            model.add_round([whole.trees[i] for i in trees], [whole.tree_outputs[i] for i in trees])

    def _trees_of(self, iteration: int) -> range:
        if iteration >= self._trace.model.n_rounds:
            raise GlassboostError(
                f"This needs the trees of round {iteration}, but the run has not ended well, and "
                f"its model was last saved with {self._trace.model.n_rounds} rounds."
            )
        return self._trace.model.tree_range(iteration, iteration + 1)

    # The checks.

    def verify(self, quantity: str, values: Array, iteration: int) -> None:
        recorded = self._trace.select("summaries", iteration=iteration, quantity=quantity)
        digest = self._summarizer.summarize(quantity, values)["digest"]
        if digest.tolist() != recorded["digest"].to_pylist():
            raise self._mismatch(quantity, iteration)

    def verify_tree(self, keyword: str, array: Array, iteration: int, tree: int | None) -> None:
        if keyword == "sample":
            digest = self._summarizer.sample_digest(array)[1]
        elif keyword == "columns":
            digest = summaries.columns_digest(array)
        else:
            n_nodes = len(self._trace.select("nodes", iteration=iteration, tree=tree))
            digest = summaries.position_digest(self._summarizer.sums_by_leaf(array, n_nodes))
        if [digest] != self._recorded_tree(iteration, tree)[f"{keyword}_digest"].to_pylist():
            raise self._mismatch(keyword, iteration)

    def _recorded_tree(self, iteration: int, tree: int | None) -> Any:
        return self._trace.select("trees", iteration=iteration, tree=tree)

    def _mismatch(self, quantity: str, iteration: int) -> GlassboostError:
        trace = self._trace
        if quantity == "columns":
            cause = "The matrix needs the run's `feature_weights`."
        elif quantity in ("gradient", "hessian") and trace.manifest["custom_objective"]:
            cause = "`obj` is not the run's objective, or it does not always give the same result."
        elif quantity != "prediction" and self.is_reordered:
            cause = "The rows are the run's, but in another order, and this depends on their order."
        else:
            cause = (
                f"Either {trace.path / 'model.json'} has been replaced, or this release trains "
                f"otherwise than glassboost {trace.manifest.get('library_version')} did."
            )
        return GlassboostError(
            f"The recomputed {quantity} of round {iteration} does not match the trace. {cause}"
        )


class _Witness(Listener):
    """Keeps one keyword's arrays at the slots in `depths`, and verifies all that they rest on."""

    def __init__(
        self,
        recomputer: Recomputer,
        keyword: str,
        iteration: int,
        depths: Mapping[Slot, int | None],
    ) -> None:
        self.keyword, self.iteration, self.depths = keyword, iteration, depths
        self.arrays: dict[Slot | None, Any] = {}
        self._recomputer, self._wanted_depths = recomputer, set(depths.values())
        self._verified = ["prediction", "gradient", "hessian"]
        if keyword in events.TREE_KEYWORDS:
            self._verified += [*filter(recomputer.knows_draw, ("sample", "columns")), "position"]

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return keyword == self.keyword or keyword in self._verified

    def wants_depth(self, depth: int) -> bool:
        return depth in self._wanted_depths

    def handle(self, event: Event) -> None:
        if event.keyword in self._verified and event.tree is None:
            self._recomputer.verify(event.keyword, event.array, self.iteration)
        elif event.keyword in self._verified:
            self._recomputer.verify_tree(event.keyword, event.array, self.iteration, event.tree)
        slot = None if event.tree is None else (event.tree, event.node)
        if event.keyword == self.keyword and (slot is None or slot in self.depths):
            self.arrays[slot] = event.array
