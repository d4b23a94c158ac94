"""Memory and launches on a device. CUDA and OpenCL each fill in a few small methods."""

import math
import os
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from glassboost.foundation.arrays import Array, on_host
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.gpu.source import THREADS, LocalSizes, group_sizes


@dataclass(frozen=True)
class Description:
    """name : as the `device` parameter spells it, such as "opencl:0"
    kind : "gpu", "cpu" or "accelerator"
    lacks : what the kernels need and the device does not have
    """

    name: str
    title: str
    kind: str
    memory_bytes: int
    local_bytes: int
    n_cores: int
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array on a device. `np.asarray` waits for the kernels before it, and copies it back."""

    device: "Device"
    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.device.fetch(self, array)
        return array if dtype is None else array.astype(dtype, copy=False)


class Launch(NamedTuple):
    kernel: str
    n_groups: int
    group_size: int
    arguments: tuple[Any, ...]


class Launcher(Protocol):
    def launch(self, kernel: str, n_groups: int, *arguments: Any) -> None: ...


class Recording:
    """Launches that are prepared once, and then started together as often as needed."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        self._launches: list[Launch] = []
        self._repeat: Callable[[], None] | None = None
        self._is_new = True

    def launch(self, kernel: str, n_groups: int, *arguments: Any) -> None:
        if n_groups:
            self._launches.append(self._device.prepare(kernel, n_groups, arguments))

    def play(self) -> None:
        device = self._device
        device.refuse_fork()
        device.counts["launches"] += len(self._launches)
        if self._is_new:  # Making them quick to repeat pays only if they are repeated.
            self._is_new = False
            device.run_all(self._launches)
            return
        self._repeat = self._repeat or device.repeater(self._launches)
        self._repeat()


class Device(ABC):
    """Runs what it is given in order. Threads may share it.

    alignment : a part of a buffer starts at a multiple of this many bytes
    counts : the "launches", "copies", "bytes" copied and "allocations" so far
    """

    alignment = 256
    most_threads = THREADS

    def __init__(self, description: Description) -> None:
        self.description = description
        self.local_sizes = LocalSizes.within(description.local_bytes, self.most_threads)
        self.group_sizes = group_sizes(self.local_sizes)
        self.counts: Counter[str] = Counter()
        self._process = os.getpid()
        self._live_bytes: dict[int, int] = {}

    def refuse_fork(self) -> None:
        """A driver's threads do not survive a fork, so the child would wait for ever."""
        if os.getpid() != self._process:
            raise GlassboostError(
                f"{self.description.name} was in use before this process was forked. Start "
                "processes with the 'spawn' or the 'forkserver' method."
            )

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Buffer:
        self.refuse_fork()
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        self.counts["allocations"] += 1
        n_bytes = max(1, math.prod(shape) * dtype.itemsize)
        buffer = Buffer(self, self.allocate(n_bytes), shape, dtype)
        self._live_bytes[id(buffer)] = n_bytes
        weakref.finalize(buffer, self._live_bytes.pop, id(buffer))
        return buffer

    def hold(self, array: Any, into: Buffer | None = None) -> Buffer:
        """Return `array` on this device, which is a copy unless it is there already.

        into : takes the copy, if it has the same shape and type
        """
        if isinstance(array, Buffer) and array.device is self:
            return array
        array = np.ascontiguousarray(on_host(array))
        if into is None or (into.shape, into.dtype) != (array.shape, array.dtype):
            into = self.empty(array.shape, array.dtype)
        self.send(into, array)
        return into

    def send(self, buffer: Buffer, array: Array, offset: int = 0) -> None:
        """Copy a contiguous array into `buffer`, from the byte `offset` on."""
        if array.size:
            self._count_copy(buffer, array, offset)
            self.upload(buffer.memory, _bytes_of(array), offset)

    def fetch(self, buffer: Buffer, out: Array, offset: int = 0) -> None:
        """Wait for the kernels, and fill a contiguous array from the byte `offset` on."""
        if out.size:
            self._count_copy(buffer, out, offset)
            self.download(buffer.memory, _bytes_of(out), offset)

    def launch(self, kernel: str, n_groups: int, *arguments: Any) -> None:
        """Start a kernel. NumPy arrays are copied over for it, and None is a null pointer."""
        if n_groups:
            self.counts["launches"] += 1
            self.run(self.prepare(kernel, n_groups, arguments))

    def prepare(self, kernel: str, n_groups: int, arguments: Sequence[Any]) -> Launch:
        passed = tuple(map(self._pass, arguments))
        return Launch(kernel, int(n_groups), self.group_sizes[kernel], passed)

    def run_all(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            self.run(launch)

    def repeater(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Return a function that runs them, in the quickest way that the runtime has."""
        return lambda: self.run_all(launches)

    def free_bytes(self) -> int:
        """Return the memory that is not in use. If the runtime does not say, only ours counts."""
        return self.description.memory_bytes - sum(self._live_bytes.copy().values())

    def out_of_memory(self, cause: str) -> GlassboostError:
        about = self.description
        return GlassboostError(
            f"{about.name} ({about.title}, {in_gibibytes(about.memory_bytes)}) has too little "
            f"memory: {cause}. Use an ExtMemQuantileDMatrix, more workers, or device='cpu'."
        )

    def _count_copy(self, buffer: Buffer, array: Array, offset: int) -> None:
        assert array.flags.c_contiguous
        assert offset + array.nbytes <= buffer.size * buffer.dtype.itemsize
        self.counts["copies"] += 1
        self.counts["bytes"] += array.nbytes

    def _pass(self, argument: Any) -> Any:
        if argument is None:
            return None
        if isinstance(argument, Buffer | np.ndarray):
            return self.hold(argument).memory
        is_real = isinstance(argument, float | np.floating)
        return np.float64(argument) if is_real else np.int64(argument)

    @abstractmethod
    def allocate(self, n_bytes: int) -> Any:
        """Return memory that is freed when nothing refers to it, a waiting kernel included."""

    @abstractmethod
    def part_of(self, memory: Any, start: int, stop: int) -> Any:
        """Return the bytes `start:stop` of allocated memory, for a kernel's argument."""

    @abstractmethod
    def upload(self, memory: Any, source: Array, offset: int) -> None:
        """Copy the bytes in `source`, which the caller may then change."""

    @abstractmethod
    def download(self, memory: Any, out: Array, offset: int) -> None: ...

    @abstractmethod
    def run(self, launch: Launch) -> None: ...


def in_gibibytes(n_bytes: int) -> str:
    return f"{n_bytes / 2**30:.3g} GiB"


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
