"""Wrap a library's functions once it is imported, without the script noticing."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from glassboost.foundation.errors import SKIPPED_FILE


@dataclass
class Call:
    """One call of a wrapped function. `result` is set once it has returned."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None
    has_returned: bool = False

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were given, by name."""
        parameters = inspect.signature(self.function).parameters
        return dict(zip(parameters, self.args, strict=False)) | self.kwargs


def wrap(owner: Any, name: str, around: Callable[[Call], AbstractContextManager[None]]) -> None:
    """Run each call of `owner.name` inside `around`, which must raise no error of its own."""
    function = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = Call(function, args, kwargs)
        try:
            with around(call):
                call.result, call.has_returned = function(*args, **kwargs), True
        except BaseException as error:
            if (frames := error.__traceback__) and frames.tb_next:
                error.__traceback__ = frames.tb_next  # A traceback leaves this frame out, too.
            raise
        return call.result

    # So a library's warning still points at the script's line, and its filters still match.
    wrapper.__code__ = wrapper.__code__.replace(co_filename=SKIPPED_FILE)
    setattr(owner, name, functools.wraps(function)(wrapper))


def after_import(connectors: Mapping[str, Callable[[ModuleType], None]]) -> None:
    """Call each function with the module of that name, as soon as its code has run."""
    sys.meta_path.insert(0, _Finder(connectors))
    for name, connect in connectors.items():
        if module := sys.modules.get(name):
            _connect(name, module, connect)


def _connect(name: str, module: ModuleType, connect: Callable[[ModuleType], None]) -> None:
    # Under `patch_xgboost`, XGBoost's names lead to our modules, which have their own hooks.
    if getattr(sys.modules.get(name), "__name__", None) == name:
        with suppress(AttributeError):  # Another release may lack the function.
            connect(module)


class _Finder:
    def __init__(self, connectors: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._connectors = connectors

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._connectors:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._connectors[name])  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, connect: Callable[[ModuleType], None]) -> None:
        self._loader, self._connect = loader, connect

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _connect(name, module, self._connect)
