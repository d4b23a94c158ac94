"""Write files whole or not at all: under a temporary name first, then rename."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

# Leaves room for the rest of a draft's name within 255 bytes.
_STEM_LETTERS = 56


class Drafts:
    """Files that take their names, in order, when the block ends well. Else they are deleted.

    Errors pass as `OSError`, for the caller to explain. A link is replaced, not followed.
    """

    def __init__(self) -> None:
        self._targets: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            for draft, target in list(self._targets.items()) if kind is None else ():
                draft.replace(target)
                del self._targets[draft]
        finally:
            for draft in self._targets:
                if os.path.lexists(draft):
                    draft.unlink()

    @contextmanager
    def open(self, target: Path) -> Iterator[IO[bytes]]:
        """Yield a new file to write and read. It takes over the permissions of `target`."""
        draft = target.parent / f"{_prefix(target)}{secrets.token_hex(8)}.draft"
        self._targets[draft] = target
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """Yield a file that becomes `target` when the block ends well."""
    with Drafts() as drafts, drafts.open(target) as file:
        yield file


def abandoned_drafts(target: Path) -> list[Path]:
    """Return what killed processes left of `target`, and of names that extend it after a "-"."""
    return list(target.parent.glob(f"{glob.escape(_prefix(target))}*.draft"))


def _prefix(target: Path) -> str:
    return f".{target.stem[:_STEM_LETTERS]}-"
