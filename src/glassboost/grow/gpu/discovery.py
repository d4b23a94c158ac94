"""From the `device` parameter to a device that is ready for kernels."""

import threading

from glassboost.foundation.errors import GlassboostError, warn
from glassboost.grow.gpu import cuda, opencl
from glassboost.grow.gpu.arithmetic import require_exact_arithmetic
from glassboost.grow.gpu.device import Description, Device

_FINDERS = {"cuda": cuda.find, "opencl": opencl.find}
_RUNTIMES = {"cuda": ["cuda"], "opencl": ["opencl"], "sycl": ["opencl"], "gpu": ["cuda", "opencl"]}

_opened: dict[str, Device] = {}
_opening = threading.Lock()


def survey(runtimes: list[str] | None = None) -> tuple[list[Description], dict[str, str]]:
    """Return the devices, CUDA's first, and the reason for each runtime that has none."""
    found, reasons = [], {}
    for runtime in runtimes or _FINDERS:
        try:
            found += _FINDERS[runtime]()
        except GlassboostError as error:
            reasons[runtime] = str(error)
    return found, reasons


def open_device(wanted: str) -> Device:
    """Return the device that `wanted` names. A process compiles the kernels once for each."""
    with _opening:
        if wanted not in _opened:
            description = choose(wanted, *survey(_RUNTIMES[wanted.partition(":")[0]]))
            if description.name not in _opened:
                runtime, number = description.name.split(":")
                kind = cuda.CudaDevice if runtime == "cuda" else opencl.OpenClDevice
                device = kind(description, int(number))
                require_exact_arithmetic(device)
                _opened[description.name] = device
            _opened[wanted] = _opened[description.name]
        _opened[wanted].refuse_fork()
        return _opened[wanted]


def numbers_alike(wanted: str) -> list[int]:
    """`wanted` has no number. Return that of the device that it names, and of others like it."""
    runtime, _, kind = wanted.partition(":")
    fitting = [each for each in survey(_RUNTIMES[runtime])[0] if kind in ("", each.kind)]
    usable = {number: each.title for number, each in enumerate(fitting) if not each.lacks}
    return [number for number, title in usable.items() if title == usable[min(usable)]]


def choose(wanted: str, found: list[Description], reasons: dict[str, str]) -> Description:
    """Read "runtime[:kind][:number]". Without a number, take the first device that will do."""
    runtime, *details = wanted.split(":")
    number = int(details.pop()) if details and details[-1].isdigit() else None
    fitting = [each for each in found if not details or each.kind == details[0]]
    if number is None:
        fitting.sort(key=lambda each: bool(each.lacks))
    if (number or 0) >= len(fitting):
        listed = "; ".join(f"{each.name} ({each.title})" for each in found)
        causes = [f"The devices are: {listed}."] if found else []
        causes += reasons.values()
        raise GlassboostError(f"device={wanted!r} was not found. {' '.join(causes)}")
    chosen = fitting[number or 0]
    if chosen.lacks:
        raise GlassboostError(
            f"{chosen.name} ({chosen.title}) lacks {' and '.join(chosen.lacks)}, so it cannot give "
            "the CPU's model. Use another device, or device='cpu'."
        )
    if runtime == "gpu" and chosen.kind == "cpu":
        warn("no-gpu", f"No GPU was found, so device={wanted!r} is {chosen.name} ({chosen.title}).")
    return chosen
