"""Record a script's training with glassboost, without ever being the reason that it fails."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from glassboost.events import Listener, Place, Run
from glassboost.trace.recorder import Recorder


class HarmlessRecorder(Listener):
    """After an error of the recorder's, the trace ends as a failed one and training goes on."""

    keeps_arrays = False

    def __init__(self, path: Path) -> None:
        self._recorder, self._is_on = Recorder(path), True

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return self._is_on and self._recorder.wants(keyword, iteration)

    def start(self, run: Run) -> None:
        self._try(self._recorder.start, run)

    def reconfigure(self, params: Mapping[str, Any]) -> None:
        self._try(self._recorder.reconfigure, params)

    def receive(self, keyword: str, payload: Any, place: Place) -> None:
        self._try(self._recorder.receive, keyword, payload, place)

    def end_round(self, iteration: int) -> None:
        self._try(self._recorder.end_round, iteration)

    def finish(self, error: BaseException | None) -> None:
        self._try(self._recorder.finish, error)

    def _try(self, method: Callable[..., None], *arguments: Any) -> None:
        if not self._is_on:
            return
        try:
            method(*arguments)
        except Exception as error:
            self._is_on = False
            with suppress(Exception):
                self._recorder.finish(error)
