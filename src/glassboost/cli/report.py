"""`glassboost report`: a run, or two side by side, as one HTML file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glassboost.cli import options, training_data
from glassboost.cli.messages import say, show


def report(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The file to write.")],
    against: Annotated[
        Path | None,
        Option(metavar="RUN", help="Set this run beside it, opened at their first divergence."),
    ] = None,
    rounds: Annotated[
        list[int] | None,
        Option("--round", metavar="R", help="A round that must not be left out. Repeatable."),
    ] = None,
    data: training_data.Data = None,
    label: training_data.Labels = None,
    weight: options.Weight = None,
    qid: options.Qid = None,
    base_margin: options.BaseMargin = None,
    sheet: options.Sheet = None,
    doubtful_rows: options.DoubtfulRows = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Write a report to look at: one HTML file that works offline."""
    from glassboost.analysis.report import report as write_report

    how = options.file_options(encoding, sheet, doubtful_rows)
    trace = training_data.open_run(
        run, data, how, label, weight=weight, qid=qid, base_margin=base_margin
    )
    written = write_report(trace, out, against, rounds=rounds or ())
    for omission in written.omissions:
        say(f"note: {omission}")
    show(f"Report: {out}")
