"""Devices that PyOpenCL reaches."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.extras import install_command
from glassboost.grow.gpu import source
from glassboost.grow.gpu.device import Description, Device, Launch, in_gibibytes

_OPTIONS = ["-cl-fp32-correctly-rounded-divide-sqrt"]


def find() -> list[Description]:
    """Describe every platform's devices, GPUs first, or say why there are none."""
    return [describe(device, number) for number, device in enumerate(_devices())]


def describe(device: Any, number: int) -> Description:
    cl, extensions = _library(), device.extensions.split()
    has = {
        "64-bit atomics": "cl_khr_int64_base_atomics" in extensions,
        "doubles": "cl_khr_fp64" in extensions,
        "subnormal floats": device.single_fp_config & cl.device_fp_config.DENORM,
        "correctly rounded division": (
            device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        ),
        f"groups of {source.THREADS} threads": device.max_work_group_size >= source.THREADS,
        "32 KiB of local memory": device.local_mem_size >= source.LEAST_LOCAL_BYTES,
    }
    is_gpu, is_cpu = device.type & cl.device_type.GPU, device.type & cl.device_type.CPU
    return Description(
        f"opencl:{number}",
        f"{device.name.strip()}, {device.platform.name.strip()}",
        "gpu" if is_gpu else "cpu" if is_cpu else "accelerator",
        device.global_mem_size,
        device.local_mem_size,
        device.max_compute_units,
        tuple(need for need, is_met in has.items() if not is_met),
    )


class OpenClDevice(Device):
    def __init__(self, description: Description, number: int) -> None:
        super().__init__(description)
        self._cl, device = _library(), _devices()[number]
        self.alignment = device.mem_base_addr_align // 8
        self._largest_buffer = device.max_mem_alloc_size
        # A kernel holds its arguments from when they are set until it is queued.
        self._lock = threading.Lock()
        with self._own_errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)  # Any chatter of a driver.
            self._context = self._cl.Context([device])
            self._queue = self._cl.CommandQueue(self._context)
            program = self._cl.Program(self._context, source.program(self.local_sizes))
            program.build(_OPTIONS)
            self._kernels = {name: self._cl.Kernel(program, name) for name in self.group_sizes}

    def allocate(self, n_bytes: int) -> Any:
        if n_bytes > self._largest_buffer:
            raise self.out_of_memory(
                f"one array needs {in_gibibytes(n_bytes)}, and the driver allows "
                f"{in_gibibytes(self._largest_buffer)}"
            )
        with self._own_errors():
            return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, n_bytes)

    def part_of(self, memory: Any, start: int, stop: int) -> Any:
        with self._own_errors():
            return memory.get_sub_region(start, stop - start)

    def upload(self, memory: Any, source: Array, offset: int) -> None:
        with self._own_errors():
            self._cl.enqueue_copy(self._queue, memory, source, dst_offset=offset)

    def download(self, memory: Any, out: Array, offset: int) -> None:
        with self._own_errors():
            self._cl.enqueue_copy(self._queue, out, memory, src_offset=offset)

    def run(self, launch: Launch) -> None:
        kernel, n_groups, group_size, arguments = launch
        with self._own_errors(), self._lock:
            self._kernels[kernel](self._queue, (n_groups * group_size,), (group_size,), *arguments)

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        """Drivers allocate late, so any call may be the one that runs out of memory."""
        try:
            yield
        except self._cl.MemoryError as error:
            raise self.out_of_memory(str(error)) from None
        except self._cl.Error as error:
            raise GlassboostError(f"{self.description.name} failed: {error}") from error


def _library() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise GlassboostError(
            f"OpenCL needs PyOpenCL ({error}). Install it with `{install_command('opencl')}`."
        ) from None
    return pyopencl


def _devices() -> list[Any]:
    cl = _library()
    try:
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error:  # The loader's way to say that it knows no driver.
        found = []
    if not found:
        raise GlassboostError(
            "No OpenCL driver offers a device. Install your card's driver, or PoCL "
            "(pocl-opencl-icd) to run the kernels on the CPU."
        )
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)
