"""Compares recomputed arrays with the digests that a trace recorded."""

from glassboost.data.profile import Profiler
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.trace import folder, summaries
from glassboost.trace.reader import Trace


class DigestCheck:
    """`profiler` is that of the training matrix, as `check_data` returns it."""

    def __init__(self, trace: Trace, profiler: Profiler, n_threads: int) -> None:
        self._trace, self._profiler = trace, profiler
        self._summarizer = summaries.Summarizer(profiler.row_keys, n_threads)

    @property
    def is_reordered(self) -> bool:
        """Whether the matrix has the run's rows in another order."""
        recorded = self._trace.select("datasets", dataset=None)["order_digest"][0].as_py()
        return bool(recorded != self._profiler.dataset(False)["order_digest"])

    def check_round(self, quantity: str, values: Array, iteration: int) -> None:
        """Check a round's "prediction", "loss", "gradient" or "hessian"."""
        recorded = self._trace.select("summaries", iteration=iteration, quantity=quantity)
        digest = self._summarizer.summarize(quantity, values)["digest"]
        if digest.tolist() != recorded["digest"].to_pylist():
            raise self.mismatch_error(quantity, iteration)

    def check_tree(self, keyword: str, array: Array, iteration: int, tree: int) -> None:
        """Check a tree's "sample", "columns", "quantile_sketch" or "position"."""
        table, column = "trees", f"{keyword}_digest"
        if keyword == "quantile_sketch":
            table, column = "tree_cuts", "digest"
            digest = summaries.cuts_digest(array[:, 1], self._trace.cuts.values)
        elif keyword == "sample":
            digest = self._summarizer.sample_digest(array)[1]
        elif keyword == "columns":
            digest = summaries.columns_digest(array)
        else:
            n_nodes = len(self._trace.select("nodes", iteration=iteration, tree=tree))
            digest = summaries.position_digest(self._summarizer.sums_by_leaf(array, n_nodes))
        recorded = self._trace.select(table, iteration=iteration, tree=tree)
        if [digest] != recorded[column].to_pylist():
            raise self.mismatch_error(keyword, iteration)

    def mismatch_error(self, quantity: str, iteration: int) -> GlassboostError:
        trace = self._trace
        if quantity == "columns":
            cause = "The matrix needs the run's `feature_weights`."
        elif quantity in ("gradient", "hessian") and trace.has_custom_objective:
            cause = "`obj` is not the run's objective, or it does not always give the same result."
        elif quantity != "prediction" and self.is_reordered:
            cause = "The rows are the run's, but in another order, and this depends on their order."
        else:
            cause = (
                f"Either {trace.path / folder.MODEL} has been replaced, or this release trains "
                f"differently from glassboost {trace.library_version}."
            )
        return GlassboostError(
            f"The recomputed {quantity} of round {iteration} does not match the trace. {cause}"
        )
