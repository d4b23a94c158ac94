"""The `Processor` that the `device` parameter names."""

from glassboost.grow.backend import Processor
from glassboost.grow.cpu.processor import CpuProcessor


def open_processor(device: str, n_threads: int) -> Processor:
    if device == "cpu":
        return CpuProcessor(n_threads)
    from glassboost.grow.gpu.discovery import open_device
    from glassboost.grow.gpu.processor import GpuProcessor

    return GpuProcessor(open_device(device))
