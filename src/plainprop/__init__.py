"""Back-propagation networks for tables that people can read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plainprop.errors import PlainpropError, PlainpropNotice

if TYPE_CHECKING:
    from plainprop.estimators import BPClassifier, BPRegressor, load, search
    from plainprop.explain.rules.result import Rules
    from plainprop.nn.network import Network
    from plainprop.nn.trace import Trace
    from plainprop.tables.read import read_table

__all__ = [
    "BPClassifier",
    "BPRegressor",
    "Network",
    "PlainpropError",
    "PlainpropNotice",
    "Rules",
    "Trace",
    "load",
    "read_table",
    "search",
]

# Loaded on first use, so that the command line pays only for what it runs.
_HOMES = {
    "BPClassifier": "estimators",
    "BPRegressor": "estimators",
    "Network": "nn.network",
    "Rules": "explain.rules.result",
    "Trace": "nn.trace",
    "load": "estimators",
    "read_table": "tables.read",
    "search": "estimators",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'plainprop' has no attribute {name!r}")
    return getattr(import_module(f"plainprop.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
