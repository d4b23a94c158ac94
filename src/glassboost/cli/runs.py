"""Recording a command's run, with what `predict` needs to read later files the same way."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from glassboost.cli.spelling import spelling_bytes
from glassboost.data.files.column_types import Spelling
from glassboost.data.files.layout import ATTRIBUTE, Layout
from glassboost.events import Listener, Run
from glassboost.foundation.errors import GlassboostError
from glassboost.trace import folder

if TYPE_CHECKING:
    from glassboost.model.ensemble import Model
    from glassboost.trace.reader import Trace
    from glassboost.trace.recorder import Recorder

# A private run's manifest and the model beside it both hold the run's id under this key.
_RUN_ID = "glassboost_run_id"


def new_run_id() -> str:
    """It is random, since a digest of the model would let a reader test guesses at thresholds."""
    return uuid.uuid4().hex


@contextlib.contextmanager
def recording(
    out: Path, level: str, overwrite: bool, spelling: Spelling | None = None, run_id: str = ""
) -> Iterator["Recorder"]:
    """Yield the run's recorder. A new folder is removed again if the input is refused."""
    from glassboost.trace.recorder import Recorder

    recorder, is_new = Recorder(out, level, overwrite=overwrite), not out.exists()
    if level == "private" and run_id:
        recorder.annotate(details={_RUN_ID: run_id})
    if spelling is not None:
        if level == "private":  # Units are copied from cells, so they are private too.
            spelling = replace(spelling, units={})
        recorder.attachments = {folder.SPELLING: spelling_bytes(spelling)}
    try:
        yield recorder
    except GlassboostError:
        # A run that failed later stays, as its rounds may show why.
        manifest = folder.read_manifest(out) if is_new and (out / folder.MANIFEST).exists() else {}
        if manifest.get("state") == "failed" and not manifest["n_iterations"]:
            shutil.rmtree(out)
        raise


def model_beside(run: Path) -> Path:
    """Return where the model of a private run is: outside the folder, which is to be shared."""
    whole = run if run.name not in ("", "..") else run.resolve()
    return whole.with_name(f"{whole.name}.{folder.MODEL}")


def keep_best_dart_model(returned: "Model", out: Path) -> Path:
    """Early stopping gave dart's trees earlier weights than those that the trace's model has."""
    from glassboost.model import files

    files.save(returned, out / folder.BEST_MODEL)
    return out / folder.BEST_MODEL


def model_path(run: Path, level: str) -> Path:
    return model_beside(run) if level == "private" else run / folder.MODEL


def private_model_file(trace: "Trace") -> Path:
    """Return the model beside a private run, if it has the run's id and its last trees."""
    from glassboost.model import files

    path = model_beside(trace.path)
    if not path.is_file() or trace.is_replayed:
        raise GlassboostError(
            f"The trace in {trace.path} is private, so it holds no model. This needs the one "
            f"that `glassboost train` saves beside it, as {path.name}."
        )
    model, stop = files.load(path), trace.iterations.stop
    ends_at_best = model.attributes.get("best_iteration") == str(model.n_rounds - 1)
    if ends_at_best and "dropout" in trace.stored_keywords:
        stop = min(stop, model.n_rounds)  # Early stopping returned the model of its best round.
    last = [model.trees[at] for at in model.tree_range(max(model.n_rounds - 1, 0), model.n_rounds)]
    features = [feature for tree in last for feature in tree.feature[tree.left >= 0].tolist()]
    recorded = trace.select("nodes", iteration=stop - 1, stop_reason="")["feature"].to_pylist()
    run_id = trace.details.get(_RUN_ID, "")
    if (model.attributes.get(_RUN_ID), model.n_rounds, features) != (run_id, stop, recorded):
        raise GlassboostError(
            f"{path} is the model of another run than the one in {trace.path}, or was not saved "
            "by `glassboost train`. To predict, give the right model file in place of the folder."
        )
    return path


def check_model_destination(out: Path, level: str, overwrite: bool) -> None:
    if level != "private":
        return
    path = model_beside(out)
    if path.parent.exists() and not os.access(path.parent, os.W_OK):
        raise GlassboostError(f"The model of a private run goes to {path}, which is not writable.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise GlassboostError(
            f"The model of a private run goes to {path}, which already exists. "
            "Choose another --out, or pass --overwrite."
        )


def save_beside(model: "Model", out: Path, run_id: str) -> None:
    from glassboost.model import files

    model = model.copy()
    model.attributes[_RUN_ID] = run_id
    files.save(model, model_beside(out))


class ModelKeeper(Listener):
    """Saves the model of a private run. An unfinished model never replaces an existing file."""

    def __init__(self, out: Path, run_id: str) -> None:
        self._out, self._run_id = out, run_id

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return False

    def start(self, run: Run) -> None:
        self._model, self._has_earlier = run.model, folder.holds_trace(self._out)

    def finish(self, error: BaseException | None) -> None:
        is_free = not (self._has_earlier or model_beside(self._out).exists())
        if error is None or (self._model.n_rounds and is_free):
            save_beside(self._model, self._out, self._run_id)


class LayoutKeeper(Listener):
    """Stores the layout before the first round, so that an interrupted run can predict too."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return False

    def start(self, run: Run) -> None:
        run.model.attributes[ATTRIBUTE] = self._layout.to_attribute()
