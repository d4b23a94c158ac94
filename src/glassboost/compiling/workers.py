"""Compile in several processes, since Numba compiles in only one thread of each.

A worker reads the place of a kernel in the catalog, fills the cache, and answers with a line.
`multiprocessing` would import the user's main script again in each worker.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from typing import IO, Any

from glassboost.compiling.catalog import catalog
from glassboost.foundation.compiler.cache import cache_folder
from glassboost.foundation.errors import GlassboostError

_PROGRAM = f"import sys, {__name__} as workers; workers.serve(sys.argv[1:])"
_DONE = b"done"
# A worker takes about a second and 200 MB to start, which a few kernels do not repay.
_KERNELS_PER_WORKER = 4


def compile_in_workers(places: Sequence[int], levels: Sequence[str], n_jobs: int) -> None:
    n_workers = max(1, min(n_jobs, len(places) // _KERNELS_PER_WORKER))
    untaken = iter(places)
    with ThreadPoolExecutor(n_workers) as threads, ExitStack() as stack:
        feeders = []
        for _ in range(n_workers):
            errors = stack.enter_context(tempfile.TemporaryFile())
            worker = stack.enter_context(_start(levels, errors))
            stack.callback(worker.kill)
            feeders.append(threads.submit(_feed, worker, errors, untaken))
        for feeder in as_completed(feeders):
            feeder.result()


def _start(levels: Sequence[str], errors: IO[bytes]) -> subprocess.Popen[bytes]:
    inherited = {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": str(cache_folder())}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *levels],
        env=os.environ | inherited,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        bufsize=0,
    )


def _feed(worker: Any, errors: IO[bytes], untaken: Iterator[int]) -> None:
    for place in untaken:
        with suppress(BrokenPipeError):
            worker.stdin.write(b"%d\n" % place)
        if _DONE not in map(bytes.strip, worker.stdout):
            status = worker.wait()
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip()
            name = catalog()[place][0].name
            raise GlassboostError(f"Compiling {name} ended with status {status}. {said}")


def serve(levels: Sequence[str]) -> None:
    for line in sys.stdin:
        code, signatures = catalog()[int(line)]
        try:
            for signature in signatures:
                for level in levels:
                    code.add_to_cache(signature, level)
        except OSError as error:
            sys.exit(str(error))
        print(_DONE.decode(), flush=True)
