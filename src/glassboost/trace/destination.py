"""Locks a trace's folder for one writer, and keeps the old run until the new one is complete.

A run that replaces another is written to a hidden subfolder. Once it is complete, a marker file is
created and the new files are moved up: this is the *swap*. Each step of it can safely be repeated,
so if the writer dies, the next process that opens the folder finishes the swap.
"""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from glassboost.foundation.atomic_writes import AtomicWrites, retry_if_locked
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.trace import folder
from glassboost.trace.folder import BEST_MODEL, MANIFEST, MODEL, SPELLING

if TYPE_CHECKING:
    from filelock import BaseFileLock

_LOCK = ".glassboost-lock"
_NEXT = ".glassboost-next"
# Marker files inside `_NEXT`. Each names the next step of the swap.
_DELETE_OLD, _MOVE_UP = ".delete-old", ".move-up"
# A reader holds the lock briefly to finish a swap, so a writer waits this long for it.
_LOCK_SECONDS = 0.2
_SWAP_SECONDS = 60.0


class Destination(Protocol):
    """Where a trace's files go: a `LockedFolder`, or on a cluster the client that holds one."""

    def publish(self, files: Mapping[str, bytes]) -> None:
        """Write `files` in the given order. The keys are paths within the trace."""

    def close(self, is_complete: bool, error: BaseException | None = None) -> None:
        """End the run. Only a complete run replaces the one that was in the folder."""


class LockedFolder:
    """A folder that only this run may write to, until `close` or the end of the process."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        _check_is_folder(path)
        path.mkdir(parents=True, exist_ok=True)
        self._path, self._next, self._lock = path, path / _NEXT, _writer_lock(path)
        self._blocked: dict[str, bytes] = {}
        try:
            _finish_swap(path)
            _check_contents(path, overwrite)
            if self._next.exists():
                shutil.rmtree(self._next)
            for draft in folder.drafts_in(path):
                draft.unlink()
            self._is_replacing = folder.holds_trace(path)
            if self._is_replacing and _failed_before_first_round(path):
                folder.delete_parts(path)
                for name in (SPELLING, MODEL, MANIFEST):
                    retry_if_locked((path / name).unlink, missing_ok=True)
                self._is_replacing = False
        except BaseException:
            _release(self._lock)
            raise

    def publish(self, files: Mapping[str, bytes]) -> None:
        """Windows cannot replace a file that a reader has open. The next call tries it again."""
        files = {name: old for name, old in self._blocked.items() if name not in files} | {**files}
        blocked = _write(self._next if self._is_replacing else self._path, files)
        self._blocked = {name: files[name] for name in blocked}

    def close(self, is_complete: bool, error: BaseException | None = None) -> None:
        try:
            if self._is_replacing and not is_complete:
                shutil.rmtree(self._next, ignore_errors=True)
                if error is not None:
                    error.add_note(f"This run was not kept: {self._path} holds the earlier one.")
            elif self._is_replacing or self._blocked:
                self._swap()
        finally:
            _release(self._lock)

    def _swap(self) -> None:
        # No reader keeps a file in `_NEXT` open for long, so these can be overwritten in place.
        for name in _write(self._next, self._blocked):
            (self._next / name).write_bytes(self._blocked[name])
        (self._next / (_DELETE_OLD if self._is_replacing else _MOVE_UP)).touch()
        try:
            _finish_swap(self._path)
        except PermissionError as error:
            warn(
                "trace-in-use",
                f"The run is saved, but another program has {error.filename} open. The new "
                f"files wait in {self._next}, and move up when the trace is next opened.",
            )
        except KeyboardInterrupt:
            _finish_swap(self._path)
            raise


def check_destination(path: Path, overwrite: bool) -> None:
    """Raise now, before the data is read, if `LockedFolder` would refuse the folder."""
    _check_is_folder(path)
    if (path / _LOCK).exists():
        _release(_writer_lock(path))
    if path.exists():
        _check_contents(wait_for_swap(path), overwrite)


def wait_for_swap(path: Path) -> Path:
    """Return `path` once no swap is under way there. Finish a swap that its writer left."""
    deadline = time.monotonic() + _SWAP_SECONDS
    while _is_swapping(path):
        if time.monotonic() > deadline:
            raise GlassboostError(f"Another run is still replacing the one in {path}.")
        try:
            if lock := _try_lock(path):
                try:
                    _finish_swap(path)
                finally:
                    _release(lock)
        except OSError as error:
            raise GlassboostError(
                f"A complete run waits in {path / _NEXT}, but cannot be moved to {path}: {error}. "
                "Close the programs that use the folder, and open it again with write permission."
            ) from error
    return path


def _check_is_folder(path: Path) -> None:
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not nearest.is_dir():
        raise GlassboostError(
            f"Cannot record to {path}: {nearest} is a file, and a trace must be a folder."
        )


def _check_contents(path: Path, overwrite: bool) -> None:
    is_trace = folder.holds_trace(path)
    leftovers = {path / _LOCK, path / _NEXT, *folder.drafts_in(path)}
    if not overwrite and set(path.iterdir()) - leftovers:
        raise GlassboostError(
            f"{path} already {'holds a run' if is_trace else 'exists and is not empty'}. "
            "Choose another folder, or pass overwrite=True (--overwrite on the command line)."
        )
    for name in () if is_trace else (MANIFEST, MODEL):
        if (path / name).exists():
            raise GlassboostError(
                f"{path / name} is not part of a trace, so it is not overwritten. "
                "Choose another folder."
            )


def _failed_before_first_round(path: Path) -> bool:
    """Such a run is not worth keeping. If kept, it would hide a second failure."""
    try:
        old = folder.read_manifest(path)
    except GlassboostError:
        return False
    n_rounds = [old.get("first_iteration"), old.get("n_iterations")]
    return old.get("state") != "complete" and n_rounds == [0, 0]


def _write(path: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write `files`. Return the names of those that a reader has open, so were not replaced."""
    with AtomicWrites(may_be_open=(path / MODEL, path / MANIFEST)) as writes:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            with writes.open(path / name) as file:
                file.write(content)
    return [target.name for target in writes.blocked]


def _is_swapping(path: Path) -> bool:
    return any((path / _NEXT / marker).exists() for marker in (_DELETE_OLD, _MOVE_UP))


def _finish_swap(path: Path) -> None:
    new = path / _NEXT
    if (new / _DELETE_OLD).exists():
        folder.delete_parts(path)
        for name in (SPELLING, MODEL, BEST_MODEL):
            if not (new / name).exists():
                retry_if_locked((path / name).unlink, missing_ok=True)
        retry_if_locked((new / _DELETE_OLD).replace, new / _MOVE_UP)
    if (new / _MOVE_UP).exists():
        files = [each for each in new.rglob("[!.]*") if each.is_file()]
        for source in sorted(files, key=lambda each: (each.name == MANIFEST, each.name == MODEL)):
            _move(source, path / source.relative_to(new))
        retry_if_locked((new / _MOVE_UP).unlink)
        shutil.rmtree(new, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        retry_if_locked(source.replace, target)
    except PermissionError:
        # Windows lets an open file be written, though not replaced. If this copy is cut short,
        # the marker is still there, and it is made again.
        shutil.copyfile(source, target)


def _try_lock(path: Path) -> "BaseFileLock | None":
    """The operating system frees the lock if its process dies. Any thread may release it."""
    from filelock import FileLock, Timeout  # Slow to import, and a reader rarely needs it.

    lock = FileLock(path / _LOCK, timeout=_LOCK_SECONDS, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock


def _writer_lock(path: Path) -> "BaseFileLock":
    if (lock := _try_lock(path)) is None:
        raise GlassboostError(
            f"Another run is recording to {path}. Wait for it to end, or choose another folder."
        )
    return lock


def _release(lock: "BaseFileLock") -> None:
    """Delete the file before releasing it: filelock ignores a lock on a deleted file."""
    try:
        if lock.is_locked:
            with suppress(OSError):  # Windows refuses, and there filelock deletes it.
                Path(lock.lock_file).unlink()
    finally:
        lock.release()
