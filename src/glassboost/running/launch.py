"""Start the interpreter in which a script runs."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from glassboost.foundation.errors import GlassboostError

if TYPE_CHECKING:
    from glassboost.running.results import ScriptRun

PathLike = str | os.PathLike[str]

# `-c` puts the working folder first on the path. Until the script starts, ours is there instead.
_START = """\
import sys
sys.path[: not sys.flags.safe_path] = [sys.argv[1]]
import glassboost
del sys.path[0]
from glassboost.running.script import main
main(sys.argv[2], sys.argv[3:])
"""


def run(
    script: PathLike,
    args: Sequence[PathLike] = (),
    *,
    out: PathLike = "runs",
    accelerate: bool = False,
    module: bool = False,
) -> "ScriptRun":
    """Execute a script in a new process, and trace each model that it trains.

    args : the script's own arguments
    out : the folder for the traces `run-0001`, `run-0002` and so on, each with its `report.html`
    accelerate : call `patch_xgboost` first
    module : `script` is the name of a module, as for `python -m`
    """
    from glassboost.running.results import ScriptRun, TracedModel

    if isinstance(args, str):
        raise GlassboostError(f"`args` must be a list of arguments, not the one string {args!r}.")
    with tempfile.TemporaryDirectory(prefix="glassboost-") as folder:
        result = Path(folder, "result.json")
        status = subprocess.call(_command(script, args, out, accelerate, module, str(result)))
        if not result.exists():
            return ScriptRun((), ("The script's process ended before it could be traced.",), status)
        stored = json.loads(result.read_bytes())
    models = tuple(map(TracedModel.from_dict, stored["models"]))
    return ScriptRun(models, tuple(stored["notes"]), status)


def become_script(
    script: str, args: Sequence[str], out: PathLike, accelerate: bool, module: bool
) -> NoReturn:
    """Replace this process, so that its signals and its exit status are the script's own."""
    command = _command(script, args, out, accelerate, module, None)
    if os.name == "posix":
        os.execv(command[0], command)
    with subprocess.Popen(command) as process:  # On Windows, `execv` does not keep the process.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(process.returncode)


def _command(
    script: PathLike,
    args: Sequence[PathLike],
    out: PathLike,
    accelerate: bool,
    module: bool,
    result: str | None,
) -> list[str]:
    if not module and not Path(script).exists():
        raise GlassboostError(f"No such script: {os.fspath(script)}")
    options = {
        "out": str(Path(out).expanduser()),
        "journal": str(Path(tempfile.gettempdir(), f"glassboost-{uuid.uuid4().hex}")),
        "accelerate": accelerate,
        "module": module,
        "result": result,
    }
    start = [sys.executable, "-c", _START, str(Path(__file__).parents[2]), json.dumps(options)]
    return [*start, *(os.fspath(each) for each in (script, *args))]
