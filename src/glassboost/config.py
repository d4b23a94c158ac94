"""XGBoost's global configuration. As there, each thread has its own."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from glassboost.foundation.errors import GlassboostError, did_you_mean
from glassboost.foundation.params import parse

_DEFAULTS = MappingProxyType(
    {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}
)
_current: ContextVar[Mapping[str, Any]] = ContextVar("glassboost_config", default=_DEFAULTS)


def get_config() -> dict[str, Any]:
    """Return the global settings."""
    return dict(_current.get())


def set_config(**settings: Any) -> None:
    """Change global settings. `nthread` serves each booster that was not given its own."""
    for name in settings:
        if name not in _DEFAULTS:
            hint = did_you_mean(name, _DEFAULTS) or f" There are {', '.join(_DEFAULTS)}."
            raise GlassboostError(f"Unknown global setting {name!r}.{hint}")
    _current.set(get_config() | parse(settings))


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """Change global settings for the length of a `with` block."""
    before = _current.get()
    set_config(**settings)
    try:
        yield
    finally:
        _current.set(before)
