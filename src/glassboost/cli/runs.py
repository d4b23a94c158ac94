"""A run's folder: claim it early, and lose nothing to a run that fails."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from glassboost.errors import GlassboostError
from glassboost.events import Listener, Run
from glassboost.tables.layout import ATTRIBUTE, Layout


def check_destination(out: Path, overwrite: bool) -> None:
    """Refuse now what the recorder would refuse only after the data has been read."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise GlassboostError(f"--out must be a folder, but {nearest} is a file.")
    if nearest != out or not any(out.iterdir()):
        return
    is_run = (out / "manifest.json").is_file()
    if not overwrite:
        raise GlassboostError(
            f"{out} already {'holds a run' if is_run else 'exists and is not empty'}. "
            "Choose another folder, or pass --overwrite."
        )
    if not is_run and (out / "model.json").exists():
        raise GlassboostError(f"{out / 'model.json'} is not part of a run. Choose another folder.")


@contextlib.contextmanager
def recording(out: Path, overwrite: bool) -> Iterator[Path]:
    """Yield the folder to record to. What is in `out` stays until the new run is complete."""
    from glassboost.trace.folder import MANIFEST, claim, read_manifest

    if not (overwrite and out.is_dir() and any(out.iterdir())):
        is_new = not out.exists()
        try:
            yield out
        except GlassboostError:
            # A run that failed later stays, as its rounds may show why.
            manifest = read_manifest(out) if is_new and (out / MANIFEST).exists() else {}
            if manifest.get("state") == "failed" and not manifest["n_iterations"]:
                shutil.rmtree(out)
            raise
        return
    draft = Path(tempfile.mkdtemp(prefix=".next-", dir=out))
    try:
        yield draft
        claim(out, overwrite=True)
        files = [path for path in draft.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == MANIFEST):
            target = out / path.relative_to(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    finally:
        shutil.rmtree(draft)


class LayoutKeeper(Listener):
    """Stores the layout before the first round, so that an interrupted run can predict too."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def wants(self, keyword: str, iteration: int | None) -> bool:
        return False

    def start(self, run: Run) -> None:
        run.model.attributes[ATTRIBUTE] = self._layout.to_attribute()
