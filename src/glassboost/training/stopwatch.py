"""Where a training's time goes, for `verbosity=3`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, cast

from glassboost.grow.backend import Processor

# The calls of `Processor` and `Backend` that take time, in the order of a round.
_PHASES = {
    "gradient": "gradients",
    "magnitudes": "gradients",
    "eligible": "sampling",
    "subsample": "sampling",
    "importance": "sampling",
    "start": "partition",
    "partition": "partition",
    "build_histograms": "histograms",
    "evaluate": "split search",
    "add_leaves": "margins",
    "add_margin": "margins",
}


class Stopwatch:
    """One that is not on leaves processors as they are, and reports nothing."""

    def __init__(self, is_on: bool) -> None:
        self._is_on, self._started = is_on, perf_counter()
        self._seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self._seconds[name] += perf_counter() - start

    def timing(self, processor: Processor) -> Processor:
        """Return a stand-in that times the calls to `processor` and to its back ends."""
        return cast(Processor, _Timed(processor, self)) if self._is_on else processor

    def report(self) -> None:
        if not self._is_on:
            return
        total = perf_counter() - self._started
        rest = total - sum(self._seconds.values())
        print(f"glassboost trained for {total:.3f} s:", file=sys.stderr)
        for name, seconds in [*self._seconds.items(), ("Python, metrics, observers", rest)]:
            print(f"  {name:28}{seconds:8.3f} s {seconds / total:6.1%}", file=sys.stderr)


class _Timed:
    def __init__(self, target: object, stopwatch: Stopwatch) -> None:
        self._target, self._stopwatch = target, stopwatch

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if name == "backend":
            return lambda *arguments: _Timed(found(*arguments), self._stopwatch)
        if name == "configure":  # The driver is to return to Python for each step.
            return lambda params, is_alone: found(params, is_alone=False)
        return self._stopwatch.phase(_PHASES[name])(found) if name in _PHASES else found
