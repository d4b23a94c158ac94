"""Recording a command's run, with what `predict` needs to read later files the same way."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from glassboost.errors import GlassboostError
from glassboost.events import Listener, Run
from glassboost.tables.layout import ATTRIBUTE, Layout, spelling_bytes
from glassboost.tables.survey import Spelling
from glassboost.trace import folder

if TYPE_CHECKING:
    from glassboost.trace.recorder import Recorder


@contextlib.contextmanager
def recording(
    out: Path, level: str, overwrite: bool, spelling: Spelling | None = None
) -> Iterator["Recorder"]:
    """Yield the run's recorder. A new folder is removed again if the input is refused."""
    from glassboost.trace.recorder import Recorder

    recorder, is_new = Recorder(out, level, overwrite=overwrite), not out.exists()
    if spelling is not None:
        if level == "private":  # Units are the text of cells.
            spelling = replace(spelling, units={})
        recorder._attached[folder.SPELLING] = spelling_bytes(spelling)
    try:
        yield recorder
    except GlassboostError:
        # A run that failed later stays, as its rounds may show why.
        manifest = folder.read_manifest(out) if is_new and (out / folder.MANIFEST).exists() else {}
        if manifest.get("state") == "failed" and not manifest["n_iterations"]:
            shutil.rmtree(out)
        raise


class LayoutKeeper(Listener):
    """Stores the layout before the first round, so that an interrupted run can predict too."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return False

    def start(self, run: Run) -> None:
        run.model.attributes[ATTRIBUTE] = self._layout.to_attribute()
