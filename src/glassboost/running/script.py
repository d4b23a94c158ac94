"""Run a script in this fresh interpreter as `python` would, with its fits watched."""

import atexit
import builtins
import json
import os
import pkgutil
import runpy
import shutil
import sys
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from glassboost.ecosystem import child_processes
from glassboost.foundation.errors import counted, printable
from glassboost.running.journal import Journal, cause_of
from glassboost.running.libraries import watch_libraries
from glassboost.running.session import Session

_NO_FITS = (
    "The script trained no model with XGBoost, LightGBM, CatBoost, scikit-learn's "
    "HistGradientBoosting or glassboost."
)
_sessions: list[Session] = []


def main(options_text: str, argv: list[str]) -> None:
    options = json.loads(options_text)
    _watch(options["journal"], is_worker=False)
    ending = _Ending(_sessions[0], options["out"], options["result"])
    atexit.register(ending.say)  # It is the first, so it runs after all of the script's.
    if options["accelerate"]:
        from glassboost.ecosystem.patch import patch_xgboost

        patch_xgboost()
    try:
        _execute(argv, options["module"])
    except SystemExit:
        raise
    except BaseException as error:
        _show_traceback(error)
        raise
    finally:
        ending.conclude()


def _watch(folder: str, is_worker: bool = True) -> None:
    """Each of the script's worker processes calls this as it starts, and may do so twice."""
    if not _sessions:
        _sessions.append(Session(Journal(folder), is_worker))
        watch_libraries(_sessions[0])
        child_processes.call_at_start(partial(_watch, folder), key="glassboost run")


def _execute(argv: list[str], is_module: bool) -> None:
    script: Any = ModuleType("__main__")
    script.__builtins__ = builtins
    if sys.version_info < (3, 14):
        script.__annotations__ = {}
    sys.modules["__main__"] = sys.modules["__mp_main__"] = script
    sys.argv[:] = argv
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # What `python -m` calls.
    path = os.path.join(Path.cwd(), argv[0])  # noqa: PTH118  # As in Python, "./" stays in it.
    if is_module:
        _put_first_on_path(Path.cwd())
        sys.argv[0] = "-m"
        run_module(argv[0])
    elif pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        sys.path.insert(0, path)
        run_module("__main__", alter_argv=False)
    else:
        _put_first_on_path(Path(path).resolve().parent)
        script.__file__ = path
        if sys.version_info < (3, 15):
            script.__cached__ = None
        script.__loader__ = SourceFileLoader("__main__", path)
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(script))


def _put_first_on_path(folder: Path) -> None:
    if not sys.flags.safe_path:
        sys.path.insert(0, str(folder))


def _show_traceback(error: BaseException) -> None:
    """Show it without our frames, and before the tracing. Python still sets the exit status."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    show, sys.excepthook = sys.excepthook, lambda *_: None
    show(type(error), error.with_traceback(frames), frames)


class _Ending:
    """Made before the script starts, which may change its folder, its path and `sys.stderr`.

    result : the file that takes the outcome as JSON, in place of standard error
    """

    def __init__(self, session: Session, out: str, result: str | None) -> None:
        self._session, self._out, self._result = session, Path(out), result
        self._folder, self._path, self._process = Path.cwd(), list(sys.path), os.getpid()
        self._stderr = None if result or sys.stderr is None else os.dup(sys.stderr.fileno())
        self._text = ""

    def conclude(self) -> None:
        if os.getpid() != self._process:
            return
        self._session.is_closed = True
        _flush()
        path, sys.path = sys.path, self._path  # The script's modules must not hide ours.
        try:
            self._trace()
        except BaseException as error:  # Even after Ctrl-C, the exit status is the script's.
            self._only_note(f"Tracing stopped. {cause_of(error)}")
        finally:
            sys.path = path
            shutil.rmtree(self._session.journal.folder, ignore_errors=True)

    def _trace(self) -> None:
        if not self._session.journal.fits():
            self._only_note(_NO_FITS)
            return
        from glassboost.running.outcome import conclude

        is_in_place = self._result is None and _working_folder() == self._folder
        outcome = conclude(self._session, self._out if is_in_place else self._folder / self._out)
        self._deliver(str(outcome), outcome.to_dict())

    def _only_note(self, note: str) -> None:
        self._deliver(f"glassboost: {note}", {"models": [], "notes": [note]})

    def _deliver(self, text: str, values: dict[str, Any]) -> None:
        self._text = text
        if self._result is not None:
            with suppress(OSError):
                Path(self._result).write_text(json.dumps(values), "utf-8")

    def say(self) -> None:
        if self._stderr is None or os.getpid() != self._process:
            return
        text = self._text
        if n_late := self._session.n_late_fits:
            text += f"\nglassboost: Not traced: {counted(n_late, 'fit')} after the script's end."
        _flush()
        encoding = getattr(sys.__stderr__, "encoding", None)
        with (
            suppress(OSError),
            os.fdopen(self._stderr, "w", encoding=encoding, errors="backslashreplace") as stderr,
        ):
            print(printable(text), file=stderr)


def _working_folder() -> Path | None:
    with suppress(OSError):  # The script may have deleted it.
        return Path.cwd()
    return None


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
