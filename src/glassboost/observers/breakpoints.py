"""The listener that pauses a run, by default in the debugger."""

import sys
from collections.abc import Callable, Iterable

from glassboost.events import Event, Observer
from glassboost.foundation.errors import GlassboostError


class Breakpoint(Observer):
    """Call `action(event)` whenever `condition(event)` holds. Training goes on when it returns.

    action : by default `breakpoint()`, in a frame that has `event` and `array`
    keywords, iterations, depths : as for `Observer`. Other events are not computed.
    """

    def __init__(
        self,
        condition: Callable[[Event], object],
        action: Callable[[Event], object] | None = None,
        keywords: Iterable[str] | str | None = None,
        iterations: Iterable[int] | int | None = None,
        depths: Iterable[int] | int | None = None,
    ) -> None:
        self.condition, action = condition, _debug if action is None else action
        for name, function in (("condition", condition), ("action", action)):
            if not callable(function):
                raise GlassboostError(f"A breakpoint's {name} must be callable, not {function!r}.")
        super().__init__(action, keywords, iterations, depths)

    def handle(self, event: Event) -> None:
        if self.condition(event):
            self.handler(event)


def _debug(event: Event) -> None:
    array = event.array
    print(f"Stopped at {_place(event)}. See `event` and `array` {array.shape}.", file=sys.stderr)
    breakpoint()


def _place(event: Event) -> str:
    names = ("iteration", "tree", "node", "depth", "dataset", "rank")
    known = [f"{name} {value!r}" for name in names if (value := getattr(event, name)) is not None]
    return ", ".join([event.keyword, *known])
