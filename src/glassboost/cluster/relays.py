"""Callbacks that write somewhere do so on the client, so a cluster needs no shared disk.

Each is replaced on the workers by a proxy, which sends messages. A relay on the client receives
them and does the writing. A message is a line of JSON and then raw bytes.
"""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any

from glassboost.events import state_after
from glassboost.foundation.errors import GlassboostError
from glassboost.observers.text_observer import TextObserver
from glassboost.trace import folder
from glassboost.trace.destination import Destination
from glassboost.trace.recorder import Recorder
from glassboost.trace.writer import manifest_bytes
from glassboost.training.booster import Booster
from glassboost.training.callbacks import (
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
    TrainingCheckPoint,
)

Post = Callable[[bytes], None]
# (JSON values, bytes)
Send = Callable[[Any, bytes], None]


class CallbackProxy:
    """Is sent to the workers, where `make(send)` becomes the callback."""

    def __init__(self, make: Callable[[Send], Any]) -> None:
        self.make = make


def on_worker(callbacks: Sequence[Any], post: Post) -> list[Any]:
    def send(index: int, note: Any, payload: bytes) -> None:
        post(json.dumps([index, note]).encode() + b"\n" + payload)

    return [
        callback.make(partial(send, index)) if isinstance(callback, CallbackProxy) else callback
        for index, callback in enumerate(callbacks)
    ]


class Relays:
    """The client's side of a job. `callbacks` is what the workers get."""

    def __init__(self, callbacks: Sequence[Any], booster: Booster) -> None:
        self._relays = {
            index: relay
            for index, callback in enumerate(callbacks)
            if (relay := _relay_of(callback, booster))
        }
        self.callbacks = [
            CallbackProxy(self._relays[index].maker()) if index in self._relays else callback
            for index, callback in enumerate(callbacks)
        ]

    def __bool__(self) -> bool:
        return bool(self._relays)

    @property
    def saves_checkpoints(self) -> bool:
        return any(isinstance(relay, _CheckPointRelay) for relay in self._relays.values())

    def deliver(self, message: bytes) -> None:
        head, _, payload = message.partition(b"\n")
        index, note = json.loads(head)
        try:
            self._relays[index].act(note, payload)
        except OSError as error:
            raise GlassboostError(f"Cannot write what the workers sent: {error}") from error

    def __enter__(self) -> "Relays":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with ExitStack() as finishing:  # Each gets to finish, even if another one raises.
            for relay in self._relays.values():
                finishing.callback(relay.finish, error)


class _Relay(ABC):
    @abstractmethod
    def maker(self) -> Callable[[Send], Any]: ...

    @abstractmethod
    def act(self, note: Any, payload: bytes) -> None: ...

    def finish(self, error: BaseException | None) -> None:  # noqa: B027
        pass


def _relay_of(callback: Any, booster: Booster) -> _Relay | None:
    if isinstance(callback, Recorder):
        return _TraceRelay(callback)
    if isinstance(callback, TextObserver):
        return _TextRelay(callback)
    # A user's subclass has behaviour of its own, so it runs on the workers like any callback.
    if type(callback) is EvaluationMonitor:
        return _MonitorRelay(callback)
    if type(callback) is TrainingCheckPoint:
        return _CheckPointRelay(callback, booster)
    return None


class _TraceRelay(_Relay):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._destination: Destination | None = None
        self._manifest = b""
        self._has_failed = False

    def maker(self) -> Callable[[Send], Any]:
        return partial(_posting_recorder, self._recorder)

    def act(self, note: Any, payload: bytes) -> None:
        if self._has_failed:  # Later messages build on the one that was lost.
            return
        files, start = {}, 0
        for name, length in note:
            files[name], start = payload[start : start + length], start + length
        self._has_failed = True
        self._destination = self._destination or self._recorder.claim()
        self._destination.publish(files)
        self._manifest, self._has_failed = files[folder.MANIFEST], False

    def finish(self, error: BaseException | None) -> None:
        """The worker that records may be the one that was lost, or may not know the cause."""
        if self._destination is None:
            return
        manifest = json.loads(self._manifest or "{}")
        try:
            if error is not None and manifest:
                cause = "" if self._recorder.level == "private" or not str(error) else f": {error}"
                manifest |= {"state": state_after(error), "error": type(error).__name__ + cause}
                with suppress(OSError):
                    self._destination.publish({folder.MANIFEST: manifest_bytes(manifest)})
        finally:
            self._destination.close(manifest.get("state") == "complete", error)


class _PostingDestination:
    def __init__(self, send: Send) -> None:
        self._send = send

    def publish(self, files: Mapping[str, bytes]) -> None:
        sizes = [(name, len(content)) for name, content in files.items()]
        self._send(sizes, b"".join(files.values()))

    def close(self, is_complete: bool, error: BaseException | None = None) -> None:
        """The client closes the folder, when it knows how every worker ended."""


def _posting_recorder(recorder: Recorder, send: Send) -> Recorder:
    twin = copy.copy(recorder)
    twin.claim = lambda: _PostingDestination(send)  # type: ignore[method-assign]
    return twin


class _TextRelay(_Relay):
    def __init__(self, observer: TextObserver) -> None:
        self._observer, self._held = observer, ExitStack()
        self._stream: IO[str] | None = None

    def maker(self) -> Callable[[Send], Any]:
        return partial(_posting_observer, self._observer.keywords, self._observer.limit)

    def act(self, note: Any, payload: bytes) -> None:
        if self._stream is None:
            self._stream = self._observer._open(self._held)
            self._observer._has_run = True
        self._observer._write(self._stream, note)

    def finish(self, error: BaseException | None) -> None:
        self._held.close()


class _PostingStream:
    def __init__(self, send: Send) -> None:
        self._send = send

    def write(self, text: str) -> None:
        self._send(text, b"")


def _posting_observer(keywords: frozenset[str], limit: int | None, send: Send) -> TextObserver:
    return TextObserver(_PostingStream(send), keywords, limit)  # type: ignore[arg-type]


class _MonitorRelay(_Relay):
    def __init__(self, monitor: EvaluationMonitor) -> None:
        self._monitor = monitor

    def maker(self) -> Callable[[Send], Any]:
        return partial(_posting_monitor, self._monitor.period)

    def act(self, note: Any, payload: bytes) -> None:
        self._monitor._logger(note)


def _posting_monitor(period: int, send: Send) -> EvaluationMonitor:
    return EvaluationMonitor(period=period, logger=_PostingStream(send).write)


class _CheckPointRelay(_Relay):
    def __init__(self, checkpoint: TrainingCheckPoint, booster: Booster) -> None:
        self._checkpoint, self._booster = checkpoint, booster.copy()
        checkpoint.before_training(self._booster)

    def maker(self) -> Callable[[Send], Any]:
        return partial(_PostingCheckPoint, self._checkpoint._interval)

    def act(self, note: Any, payload: bytes) -> None:
        self._booster.load_model(payload)
        self._checkpoint.after_iteration(self._booster, note, {})


class _PostingCheckPoint(TrainingCallback):
    def __init__(self, interval: int, send: Send) -> None:
        self._interval, self._send = interval, send

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self._interval == 0 and model.collective.rank == 0:
            self._send(epoch, bytes(model.save_raw()))
        return False
