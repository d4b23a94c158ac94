"""`glassboost predict`: one row of predictions for each row of a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glassboost.cli import options
from glassboost.cli.messages import say
from glassboost.foundation.errors import GlassboostError, counted
from glassboost.model.weights import trees_needed
from glassboost.replaying.record import ReplayRecord

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix
    from glassboost.data.files.parsed_file import ParsedFile
    from glassboost.model.ensemble import Model

_ENDINGS = {"running": "was killed or is still training", "interrupted": "was interrupted"}


def predict(
    model: Annotated[
        Path,
        Argument(metavar="RUN_OR_MODEL", help="A run's folder, or an XGBoost-format model file."),
    ],
    data: Annotated[
        str, Argument(metavar="DATA", help="The rows to score, in any format that train takes.")
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="CSV, .csv.gz or .parquet. By default CSV on standard output."),
    ] = None,
    rounds: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Use the first N rounds. By default the best, or all."),
    ] = None,
    drop: options.Drop = None,
    codes: Annotated[
        bool,
        Option("--codes", help="Where the model has no category names, the file holds its codes."),
    ] = False,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    doubtful_rows: options.DoubtfulRows = None,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Predict for each row of a file, finding its columns by name."""
    model_file = _model_file(model)
    if out is not None:
        _check_destination(out, [model_file, Path(data)])

    import glassboost as gb
    from glassboost.cli.predictions import as_table, write_predictions
    from glassboost.cli.spelling import load_spelling
    from glassboost.data.files.layout import Layout
    from glassboost.data.files.reading import read_table_like

    booster = gb.Booster(model_file=model_file)
    _check_run(model / "model.json" if model.is_dir() else model, booster.model)
    if booster.model.linear and rounds not in (None, booster.model.n_rounds):
        raise trees_needed("--rounds")
    best = None if booster.model.linear else booster.attr("best_iteration")
    n_rounds = _chosen_rounds(rounds, booster.model.n_rounds, best)
    if booster.model.is_dart and n_rounds < booster.model.n_rounds:
        _restore_dart_weights(model, booster.model, n_rounds)
    layout = Layout.of_model(booster.model.schema, booster.model.attributes)
    how = options.file_options(encoding, sheet, doubtful_rows, decimal, dates, missing)
    table = read_table_like(data, layout, how, load_spelling(model), False, drop or ())
    matrix = table.matrix()
    if not codes:
        _check_codes(table, matrix, booster.model)
    values = booster.predict(matrix, validate_features=False, iteration_range=(0, n_rounds))
    write_predictions(as_table(values, booster.model.objective, layout), out)
    if out is not None:
        say(f"Wrote {counted(len(values), 'prediction')} to {out}.")


def _model_file(model: Path) -> Path:
    from glassboost.cli.runs import private_model_file
    from glassboost.replaying.opening import open_trace
    from glassboost.trace import folder
    from glassboost.trace.destination import wait_for_swap

    if not model.exists():
        raise GlassboostError(f"No such run or model file: {model}")
    if not model.is_dir():
        return model
    if (wait_for_swap(model) / folder.MODEL).is_file():
        return model / folder.MODEL
    if not (folder.holds_trace(model) and folder.read_manifest(model).get("level") == "private"):
        raise GlassboostError(f"{model} is not a run: it has no model.json.")
    return private_model_file(open_trace(model))


def _restore_dart_weights(given: Path, model: "Model", n_rounds: int) -> None:
    """Later rounds reweighted the first `n_rounds`. A run's trace has the weights that they had."""
    from glassboost.replaying.opening import open_trace
    from glassboost.trace import folder
    from glassboost.trace.dropout import weights_after

    run = given.parent if given.name == folder.MODEL else given
    if run.is_dir() and folder.holds_trace(run):
        model.reweight(dict(enumerate(weights_after(open_trace(run), model, n_rounds).tolist())))


def _check_run(model_file: Path, model: "Model") -> None:
    """If the model is in a run's folder, check that the run is complete and can be trusted."""
    from glassboost.trace import folder, manifest

    run = model_file.parent
    if model_file.name == folder.MODEL and folder.holds_trace(run):
        found = manifest.checked(folder.read_manifest(run), run)
        _check_finished(run, found, model.n_rounds)
        if found["origin"] == "replay" and model.schema.categories:
            _check_replayed_names(run, ReplayRecord.of(found))


def _check_replayed_names(run: Path, replay: ReplayRecord | None) -> None:
    """A replay gives a model the data's category names, and only its covers confirm their order."""
    covers = replay.agreement.get("cover") if replay else None
    if covers and covers.agree != covers.checked:
        raise GlassboostError(
            f"The replay in {run} does not fit its data, so its categories may have the wrong "
            "codes. Predict with the original model file."
        )


def _check_finished(run: Path, found: dict[str, Any], n_rounds: int) -> None:
    if found["state"] == "complete":
        return
    ending = _ENDINGS.get(found["state"], "failed")
    problem = f"the run in {run} is incomplete: it {ending}"
    if not n_rounds:
        raise GlassboostError(
            f"There is nothing to predict with, as {problem}, with no round saved."
        )
    n_recorded = found["first_iteration"] + found["n_iterations"]
    lack = f", and lacks the last {n_recorded - n_rounds:,} of the {n_recorded:,} in the trace"
    say(
        f"warning: {problem}. Its model.json has {counted(n_rounds, 'round')}"
        f"{lack if n_rounds < n_recorded else ''}. Train again for the whole model."
    )


def _check_codes(table: "ParsedFile", matrix: "DMatrix", model: "Model") -> None:
    """Refuse numbers that may be either the names of categories or the model's codes for them."""
    import numpy as np

    from glassboost.data.files.parsed_file import ColumnFeatures
    from glassboost.model.training_facts import facts_version

    # A model of ours lacks names only if it was trained on codes, and LIBSVM has no names.
    if facts_version(model.attributes) or not isinstance(table.features, ColumnFeatures):
        return
    schema = table.layout.schema
    for column in sorted({*np.flatnonzero(schema.is_categorical).tolist()} - {*schema.categories}):
        pages = (block.column_range(column, column + 1) for block in matrix.blocks())
        found = np.unique(np.concatenate([page.to_sparse().values for page in pages]))
        if not np.array_equal(found, np.arange(len(found))):  # 0, 1, 2... are their own codes.
            raise GlassboostError(
                f"{table.title}: column {schema.name(column)!r} is ambiguous. Its numbers, from "
                f"{found[0]:.0f} to {found[-1]:.0f}, may be categories or their codes, and the "
                "model stores no names for them. If they are the codes of its training, pass "
                "--codes. If not, save the column's `cat.codes` instead, and pass --codes."
            )


def _check_destination(out: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() in (".xlsx", ".xls"):
        raise GlassboostError(f"--out writes CSV or Parquet, not a workbook such as {out}.")
    if out.is_dir():
        raise GlassboostError(f"--out must be a file, but {out} is a folder.")
    if not out.absolute().parent.is_dir():
        raise GlassboostError(f"Cannot write {out}: there is no folder {out.parent}.")
    if out.is_file() and any(path.exists() and path.samefile(out) for path in inputs):
        raise GlassboostError(f"--out {out} is one of the inputs, which would be lost.")


def _chosen_rounds(asked: int | None, n_rounds: int, best: str | None) -> int:
    if asked is not None and asked > n_rounds:
        raise GlassboostError(f"--rounds is {asked}, but the model has only {n_rounds}.")
    if asked is None and best is not None and best.isdecimal() and int(best) + 1 < n_rounds:
        say(
            f"note: using the first {int(best) + 1} of {n_rounds} rounds, which early stopping "
            "found best. Pass --rounds to choose another number."
        )
        return int(best) + 1
    return asked or n_rounds
