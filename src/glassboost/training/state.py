"""A model with all that it takes to compute its margins. Prediction and training share one."""

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import Params
from glassboost.foundation.threads import thread_count
from glassboost.grow.backend import Held, Processor
from glassboost.grow.library_rules import LibraryRules
from glassboost.grow.processors import open_processor
from glassboost.model.ensemble import Model
from glassboost.objectives import make_objective
from glassboost.training.margins import MarginCache
from glassboost.training.stopwatch import Stopwatch


class ModelState:
    """The one holder of a model's parameters, objective, processor and cached margins.

    stopwatch : times the processor's calls
    library_rules : how new trees search for splits, where they stand in for another library's
    """

    def __init__(self, model: Model, params: Params, stopwatch: Stopwatch | None = None) -> None:
        self.model, self._stopwatch = model, stopwatch
        self._processors: dict[str, Processor] = {}
        self.params, self.objective = params, make_objective(params)
        self.n_threads = thread_count(params.nthread)
        self.margins = MarginCache(model, self.objective)
        self.library_rules: LibraryRules | None = None
        self._is_absence_told = False

    def configure(self, params: Params) -> None:
        """Use `params` from now on. They must keep the model's outputs.

        `self.params` stays the same object while the values do, so others may cache by identity.
        """
        if params is self.params or params == self.params:
            return
        objective, n_threads = make_objective(params), thread_count(params.nthread)
        if (params.device, n_threads) != (self.params.device, self.n_threads):
            self._processors, self._is_absence_told = {}, False
        self.params, self.objective, self.n_threads = params, objective, n_threads

    def processor(self) -> Processor:
        """Return that of `params.device`, which must be there."""
        return self._opened("cpu" if self.model.linear else self.params.device)

    def processor_to_predict(self) -> Processor:
        """A pickled booster remembers its device, and must still predict where that is absent."""
        if not self._is_absence_told:
            try:
                return self.processor()
            except GlassboostError as error:
                warn(
                    "device-absent",
                    f"{error} Predicting on the CPU, which gives the same bits. Set device='cpu' "
                    "to do so without this warning.",
                )
                self._is_absence_told = True
        return self._opened("cpu")

    def margin(self, data: DMatrix) -> Floats:
        """Return (rows, outputs). It may be the cache's own array, which a round will change."""
        return self.margins.margin(data, self.n_threads, self.processor_to_predict())

    def held_margin(self, data: DMatrix) -> Held:
        """Return the same in the memory of `processor_to_predict`, which keeps it."""
        return self.margins.held(data, self.n_threads, self.processor_to_predict())

    def _opened(self, device: str) -> Processor:
        if device not in self._processors:
            processor = open_processor(device, self.n_threads)
            self._processors[device] = (
                self._stopwatch.timing(processor) if self._stopwatch else processor
            )
        return self._processors[device]
