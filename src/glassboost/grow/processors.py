"""The `Processor` that the `device` parameter names."""

from glassboost.foundation.errors import GlassboostError, warn
from glassboost.grow.backend import Processor
from glassboost.grow.cpu.processor import CpuProcessor


def open_processor(device: str, n_threads: int) -> Processor:
    if device == "cpu":
        return CpuProcessor(n_threads)
    from glassboost.grow.gpu.discovery import open_device
    from glassboost.grow.gpu.processor import GpuProcessor

    return GpuProcessor(open_device(device))


def processor_to_predict(device: str, n_threads: int) -> Processor:
    """A pickled booster remembers its device, and must still predict where that is absent."""
    try:
        return open_processor(device, n_threads)
    except GlassboostError as error:
        warn(
            "device-absent",
            f"{error} Predicting on the CPU, which gives the same bits. Set device='cpu' to do so "
            "without this warning.",
        )
        return CpuProcessor(n_threads)
