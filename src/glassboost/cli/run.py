"""`glassboost run`: execute an unchanged script, and trace each model that it trains."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

# Everything after the script's name is the script's own, even if it looks like one of our options.
SETTINGS = {"allow_interspersed_args": False}


def run(
    script: Annotated[
        str, Argument(metavar="SCRIPT", help="A Python file or, with -m, a module's name.")
    ],
    args: Annotated[
        list[str] | None, Argument(metavar="[ARGS]...", help="The script's own arguments.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="FOLDER", help="Where run-0001, run-0002 and so on go.")
    ] = Path("runs"),
    accelerate: Annotated[
        bool, Option("--accelerate", help="Train with glassboost wherever it imports xgboost.")
    ] = False,
    module: Annotated[bool, Option("-m", help="SCRIPT is a module, as for python -m.")] = False,
) -> None:
    """Run a training script as it is. Trace each of its models, and say what is wrong with it."""
    from glassboost.running.launch import become_script

    become_script(script, args or (), out, accelerate, module)
