"""`glassboost export`: a run in other tools' formats."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glassboost.cli.messages import say
from glassboost.foundation.errors import GlassboostError


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    format: Annotated[str, Option(metavar="csv|text|tensorboard", help="What to write.")],
    out: Annotated[Path, Option(metavar="PATH", help="A file or - for text, else a folder.")],
    limit: Annotated[
        int | None,
        Option(metavar="N", min=0, help="For text: show N values of each array. By default all."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files of the same names.")
    ] = False,
) -> None:
    """Write a run as CSV files, as a text log, or for TensorBoard."""
    from glassboost import exports
    from glassboost.exports.text import write_text
    from glassboost.trace.reader import Trace

    if str(out) == "-":
        if format != "text":
            raise GlassboostError("Only `--format text` can go to `--out -`. Name a folder.")
        write_text(Trace(run), limit, sys.stdout.buffer)
        return
    written = exports.export(run, out, format, limit, overwrite)
    say(f"Wrote {written[0]}." if len(written) == 1 else f"Wrote {len(written)} files to {out}.")
