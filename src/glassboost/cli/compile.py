"""`glassboost compile`: fill the cache with every kernel."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from glassboost.cli.messages import show


def compile(
    all_levels: Annotated[
        bool, Option("--all-levels", help="For every instruction-set level, not only this CPU's.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also copy the kernels to this folder.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Processes. By default one for each CPU.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Write the result as JSON.")] = False,
) -> None:
    """Compile every kernel now, so that no later run has to."""
    from glassboost.compiling import compile_kernels

    result = compile_kernels(all_levels=all_levels, out=out, n_jobs=jobs)
    show(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
