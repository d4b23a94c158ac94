"""Every kernel and step of the package, with the signatures that it is called with.

A step's come from its annotations. A kernel's are listed in `signatures.txt`: the test suite
writes that file, and fails if a call is not in it.
"""

import functools
import importlib
import pkgutil
from collections import defaultdict
from importlib.resources import files

from glassboost.foundation.compiler.declarations import read_declaration
from glassboost.foundation.compiler.machine_code import ALL_CODE, MachineCode, StepCode
from glassboost.foundation.compiler.signatures import Signature

SIGNATURES_FILE = files(__package__) / "signatures.txt"
PACKAGES_WITH_KERNELS = (
    "foundation",
    "data",
    "model",
    "objectives",
    "metrics",
    "grow",
    "trace",
    "training",
    "replaying",
)


@functools.cache
def catalog() -> list[tuple[MachineCode, list[Signature]]]:
    """The order is the same in every process, and keeps together the kernels of a module."""
    declared = defaultdict(list)
    for line in SIGNATURES_FILE.read_text().splitlines():
        name, signature = read_declaration(line)
        declared[name].append(signature)
    return [
        (code, list(code.signatures) if isinstance(code, StepCode) else declared[code.name])
        for code in all_code()
    ]


def all_code() -> list[MachineCode]:
    for name in PACKAGES_WITH_KERNELS:
        package = importlib.import_module(f"glassboost.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return sorted((code for code in ALL_CODE if code.is_ours), key=lambda code: code.name)
