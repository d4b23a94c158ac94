"""A driver may ignore what it is told about rounding, so each device is tried when it is opened."""

import numpy as np

from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.gpu.device import Device
from glassboost.grow.gpu.source import THREADS

_OPERATIONS = ("a multiply-add", "a division", "a square root")


def require_exact_arithmetic(device: Device) -> None:
    operands = [_operands(np.float32), _operands(np.float64)]
    results = [device.empty(each.shape, each.dtype) for each in operands]
    device.launch("try_arithmetic", 1, *operands, *results)
    faults = [
        f"{operation} in {a.dtype}"
        for (a, b, c), result in zip(operands, results, strict=True)
        for operation, found, expected in zip(
            _OPERATIONS, np.asarray(result), _on_host(a, b, c), strict=True
        )
        if found.tobytes() != expected.tobytes()
    ]
    if faults:
        about = device.description
        raise GlassboostError(
            f"{about.name} ({about.title}) rounds otherwise than the CPU, so it cannot give the "
            f"CPU's model: {'; '.join(faults)}. Use another device or driver, or device='cpu'."
        )


@np.errstate(under="ignore")
def _operands(dtype: type[np.floating]) -> Array:
    """Return (3, THREADS). Every other column has subnormal numbers."""
    operands = (1 + np.random.default_rng(0).random((3, THREADS))).astype(dtype)
    operands[::2, ::2] *= np.finfo(dtype).smallest_normal / 4
    return operands


@np.errstate(under="ignore")
def _on_host(a: Array, b: Array, c: Array) -> list[Array]:
    return [a * b - c, a / b, np.sqrt(a)]
