"""`glassboost doctor`: what is wrong with a run, and what to do about it."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from glassboost.cli.messages import show


def doctor(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    as_json: Annotated[bool, Option("--json", help="Write the findings as JSON.")] = False,
) -> None:
    """Name a run's faults, each with its evidence and a remedy. Exit 1 if one is an error."""
    from glassboost.analysis.doctor import doctor as diagnose

    diagnosis = diagnose(run)
    show(json.dumps(diagnosis.to_dict(), indent=2) if as_json else str(diagnosis))
    if any(finding.severity == "error" for finding in diagnosis):
        raise Exit(1)
