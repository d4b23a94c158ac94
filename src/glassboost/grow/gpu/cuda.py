"""NVIDIA cards: NVRTC compiles the kernels, and CuPy holds memory and launches them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array
from glassboost.foundation.compiler import cache
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.extras import install_command
from glassboost.grow.gpu import source
from glassboost.grow.gpu.device import Buffer, Description, Device, Launch

# CuPy's own compiler always adds -ftz=true, which flushes the subnormal floats that a CPU keeps.
_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_USE_CUDA_12 = (
    "Replace the packages for CUDA 13 with those for CUDA 12: "
    f"`pip uninstall cupy-cuda13x nvidia-cuda-nvrtc`, then `{install_command('cuda12')}`."
)
# Maxwell, Pascal and Volta, which is the V100's.
_DROPPED_BY_CUDA_13 = {f"sm_{number}" for number in (50, 52, 53, 60, 61, 62, 70, 72)}


def find() -> list[Description]:
    """Describe the cards, or say why there are none."""
    runtime = _library("cupy").cuda.runtime
    try:
        cards = [runtime.getDeviceProperties(number) for number in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        message = f"No NVIDIA driver offers a device ({error})."
        if "InsufficientDriver" in str(error) and runtime.driverGetVersion() // 1000 == 12:
            message += f" The driver is for CUDA 12. {_USE_CUDA_12}"
        raise GlassboostError(message) from None
    return [
        Description(
            f"cuda:{number}",
            card["name"].decode(),
            "gpu",
            card["totalGlobalMem"],
            max(card["sharedMemPerBlock"], card["sharedMemPerBlockOptin"]),
            card["multiProcessorCount"],
        )
        for number, card in enumerate(cards)
    ]


def compile_for(architecture: str, sizes: source.LocalSizes, product: str = "CUBIN") -> bytes:
    """Return the kernels' "CUBIN" or "PTX" for an architecture such as "sm_90". Needs no card."""
    nvrtc = _library("cuda.bindings.nvrtc")
    if architecture in _DROPPED_BY_CUDA_13 and nvrtc.nvrtcVersion()[1] >= 13:
        raise GlassboostError(f"CUDA 13 does not support {architecture} cards. {_USE_CUDA_12}")
    options = [option.encode() for option in (f"--gpu-architecture={architecture}", *_OPTIONS)]
    text = source.program(sizes).encode()
    _, program = nvrtc.nvrtcCreateProgram(text, b"glassboost.cu", 0, [], [])

    def fetch(what: str) -> bytes:
        content = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, content)
        return bytes(content)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch("ProgramLog").decode(errors="replace").rstrip("\0\n")
            raise GlassboostError(f"NVRTC cannot compile the kernels for {architecture}: {log}")
        return fetch(product)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def binary_for(architecture: str, sizes: source.LocalSizes) -> bytes:
    """Compiling takes seconds, so the result is kept with the CPU's kernels."""
    recipe = (_library("cuda.bindings.nvrtc").nvrtcVersion()[1:], _OPTIONS, source.program(sizes))
    symbol = f"cuda_{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}"
    with cache.turn_to_compile(symbol):
        if (binary := cache.read_code(symbol, architecture)) is None:
            binary = compile_for(architecture, sizes)
            with suppress(OSError):  # Nowhere to write: each process compiles for itself.
                cache.write_code(cache.cache_folder(), symbol, architecture, binary)
    return binary


class CudaDevice(Device):
    most_threads = 1024

    def __init__(self, description: Description, number: int) -> None:
        super().__init__(description)
        self._cupy = _library("cupy")
        self._number = number
        with self._in_use() as card:
            self._module = self._cupy.cuda.Module()
            self._module.load(binary_for(f"sm_{card.compute_capability}", self.local_sizes))
            self._kernels = {name: self._module.get_function(name) for name in self.group_sizes}
            self._local_bytes = {"sum_narrow": self.local_sizes.block_bytes}
            driver = self._cupy.cuda.driver
            for name, n_bytes in self._local_bytes.items():
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(self._kernels[name].ptr, attribute, n_bytes)

    def free_bytes(self) -> int:
        with self._in_use() as card:
            return int(card.mem_info[0] + self._cupy.get_default_memory_pool().free_bytes())

    def hold(self, array: Any, into: Buffer | None = None) -> Buffer:
        """A CuPy array on this card is used where it is, so its stream must have finished."""
        if not isinstance(array, self._cupy.ndarray) or array.device.id != self._number:
            return super().hold(array, into)
        self.refuse_fork()
        with self._in_use():
            memory = self._cupy.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return Buffer(self, memory, array.shape, array.dtype)

    def allocate(self, n_bytes: int) -> Any:
        with self._in_use():
            return self._cupy.empty(n_bytes, "uint8")

    def part_of(self, memory: Any, start: int, stop: int) -> Any:
        return memory[start:stop]

    def upload(self, memory: Any, source: Array, offset: int) -> None:
        with self._in_use():
            (memory.data + offset).copy_from_host(source.ctypes.data, source.nbytes)

    def download(self, memory: Any, out: Array, offset: int) -> None:
        with self._in_use():
            (memory.data + offset).copy_to_host(out.ctypes.data, out.nbytes)

    def run(self, launch: Launch) -> None:
        with self._in_use():
            self._start(launch)

    def repeater(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Capture a graph, which one call starts."""
        with self._in_use(), self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for launch in launches:
                    self._start(launch)
            finally:
                graph = stream.end_capture()

        def repeat() -> None:
            with self._in_use():
                graph.launch()

        return repeat

    def _start(self, launch: Launch) -> None:
        kernel, n_groups, group_size, arguments = launch
        # CuPy documents arrays and NumPy scalars as arguments, but not None.
        passed = tuple(np.uint64(0) if argument is None else argument for argument in arguments)
        self._kernels[kernel]((n_groups,), (group_size,), passed, self._local_bytes.get(kernel, 0))

    @contextmanager
    def _in_use(self) -> Iterator[Any]:
        """Use our card and its default stream, whichever ones the caller has made current."""
        cuda = self._cupy.cuda
        try:
            with cuda.Device(self._number) as card, cuda.Stream.null:
                yield card
        except cuda.memory.OutOfMemoryError as error:
            raise self.out_of_memory(str(error).rstrip(".")) from None
        except RuntimeError as error:  # The base of CuPy's errors from the driver and the runtime.
            raise GlassboostError(f"{self.description.name} failed: {error}") from error


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise GlassboostError(
            f"CUDA needs CuPy and NVRTC ({error}). Install them with `{install_command('cuda')}`, "
            f"or for a driver of CUDA 12 or a V100 with `{install_command('cuda12')}`."
        ) from None
