"""How many CPUs this process may use, and how many of them it should use by default."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files that hold a quota and its period, in cgroup v1 and v2.
_V1_FILES, _V2_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",)


def usable_cpus() -> int:
    """Count the CPUs that this process may use, given its affinity and its cgroups' quotas."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *_quotas(_OWN_CGROUPS, _CGROUP_ROOT)])


def default_threads() -> int:
    """joblib, Dask, Spark and batch systems give each process its share in `OMP_NUM_THREADS`."""
    # It may be a list, with one number for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return min(int(outermost), usable_cpus())
    return usable_cpus()


@functools.cache
def _quotas(own_cgroups: Path, root: Path) -> list[int]:
    """Return each quota that binds this process, in whole CPUs."""
    quotas = []
    for folder, names in _cgroup_folders(own_cgroups, root):
        with suppress(OSError, ValueError):  # No such cgroup, or a quota of "max".
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return quotas


def _cgroup_folders(own_cgroups: Path, root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield the process's cgroups and their ancestors. A container sees its own as the root."""
    lines = ["0::/", "0:cpu:/"]
    with suppress(OSError):
        lines += os.fsdecode(own_cgroups.read_bytes()).splitlines()
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            own = Path(path.lstrip("/"))
            for each in (own, *own.parents):
                yield root / controllers / each, _V1_FILES if controllers else _V2_FILES
