"""`glassboost diff`: where two runs first part, and why."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from glassboost.cli import options, training_data
from glassboost.cli.messages import show
from glassboost.foundation.errors import GlassboostError

if TYPE_CHECKING:
    from glassboost.trace.reader import Trace

DIFFERENT = 1


def diff(
    run_a: Annotated[Path, Argument(metavar="RUN_A", help="The run to compare against.")],
    run_b: Annotated[Path, Argument(metavar="RUN_B", help="The run that may have changed.")],
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    data: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="The training file, to name rows. Twice if B has its own."),
    ] = None,
    seeds: Annotated[
        int | None,
        Option(metavar="N", min=2, help="Retrain both on N seeds, to measure seed noise."),
    ] = None,
    valid: Annotated[
        str | None, Option(metavar="FILE", help="The rows that --seeds scores, if not --data.")
    ] = None,
    label: training_data.Labels = None,
    weight: options.Weight = None,
    qid: options.Qid = None,
    base_margin: options.BaseMargin = None,
    sheet: options.Sheet = None,
    valid_sheet: options.ValidSheet = None,
    doubtful_rows: options.DoubtfulRows = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Find where two runs first part, and why. Exits 0 if they are the same, else 1."""
    if data and len(data) > 2:
        raise GlassboostError("Give --data once for both runs, or once for each.")
    if seeds and not data:
        raise GlassboostError("--seeds trains again, so give the training file with --data.")
    if valid is not None and not seeds:
        raise GlassboostError("--valid is only scored by --seeds, so give that too.")

    from glassboost.analysis.diff import diff as compare

    how = options.file_options(encoding, sheet, doubtful_rows)

    def opened(run: Path, file: str | None) -> "Trace":
        columns = {"weight": weight, "qid": qid, "base_margin": base_margin}
        try:
            trace = training_data.open_run(run, file, how, label, **columns)
        except GlassboostError as error:
            if not data:
                raise
            shares_file = len(data) == 1 and run != run_a
            hint = " If the runs had different files, give --data twice." if shares_file else ""
            raise GlassboostError(f"Cannot open {run} with {file}. {error}{hint}") from None
        if valid is not None:
            in_valid = replace(how, sheet=valid_sheet or sheet)
            matrix = training_data.read_matrix(trace, valid, in_valid, label, **columns)
            trace.evals = [(matrix, "valid")]
        return trace

    file_a, file_b = (data[0], data[-1]) if data else (None, None)
    result = compare(opened(run_a, file_a), opened(run_b, file_b))
    study = result.retrain(n_seeds=seeds) if seeds else None
    if as_json:
        more = {"seed_study": study.to_dict()} if study else {}
        show(json.dumps(result.to_dict() | more, indent=2))
    else:
        text = f"{result.describe(with_offer=False)}\n{study}" if study else str(result)
        show(text)
    if result.first is not None:
        raise Exit(DIFFERENT)
