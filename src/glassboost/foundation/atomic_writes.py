"""Write files whole or not at all: under a temporary name first, then rename."""

import glob
import os
import secrets
import shutil
import time
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from glassboost.foundation.threads import run_tasks

Result = TypeVar("Result")

# Keeps the name of a temporary file within 255 bytes.
_STEM_LETTERS = 56
_PAUSES = (0.001, 0.01, 0.05, 0.1, 0.3, 0.5)
# A sync waits for the disk, which serves several in the time of one.
_SYNCS_AT_ONCE = 4


class AtomicWrites:
    """Writes temporary files. If the `with` block succeeds, they replace their targets, in order.

    If it fails, they are deleted. Errors are raised as `OSError`, for the caller to explain.
    A symbolic link is replaced, not followed.

    may_be_open : targets that are left as they are, and listed in `blocked`, if they are in use
    """

    def __init__(self, may_be_open: Container[Path] = ()) -> None:
        self._targets: dict[Path, Path] = {}
        self._files: list[IO[bytes]] = []
        self._closing = ExitStack()
        self._may_be_open = may_be_open
        self.blocked: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            with self._closing:
                files = self._files if kind is None else []
                run_tasks(lambda i: os.fsync(files[i].fileno()), len(files), _SYNCS_AT_ONCE)
            for draft, target in list(self._targets.items()) if kind is None else ():
                self._rename(draft, target)
        finally:
            for draft in self._targets:
                if os.path.lexists(draft):
                    draft.unlink()

    def _rename(self, draft: Path, target: Path) -> None:
        if target not in self._may_be_open:
            retry_if_locked(draft.replace, target)
            return
        try:
            draft.replace(target)
        except PermissionError:
            self.blocked.append(target)

    @contextmanager
    def open(self, target: Path) -> Iterator[IO[bytes]]:
        """Yield a new file to write and read. It takes over the permissions of `target`."""
        draft = target.parent / f"{_prefix(target)}{secrets.token_hex(8)}.draft"
        self._targets[draft] = target
        self._files.append(file := self._closing.enter_context(draft.open("x+b")))
        if target.exists():
            shutil.copymode(target, draft)
        yield file
        file.flush()


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """Yield a file that becomes `target` if the `with` block succeeds."""
    with AtomicWrites() as writes, writes.open(target) as file:
        yield file


def retry_if_locked(action: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Retry `action` for up to a second: Windows refuses a file that another program has open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action(*arguments, **options)
        time.sleep(pause)
    return action(*arguments, **options)


def leftover_temp_files(target: Path) -> list[Path]:
    """Return the temporary files that killed processes left for `target` or for "target-*"."""
    return list(target.parent.glob(f"{glob.escape(_prefix(target))}*.draft"))


def _prefix(target: Path) -> str:
    return f".{target.stem[:_STEM_LETTERS]}-"
