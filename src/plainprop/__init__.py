"""Back-propagation networks for tables that people can read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plainprop.errors import PlainpropError, PlainpropNotice

if TYPE_CHECKING:
    from plainprop.estimators import BPClassifier, BPForecaster, BPRegressor, compare, load, search
    from plainprop.explain.rules.extract import Rules
    from plainprop.nn.network import Network, Trace
    from plainprop.tables.read import read_table

__all__ = [
    "BPClassifier",
    "BPForecaster",
    "BPRegressor",
    "Network",
    "PlainpropError",
    "PlainpropNotice",
    "Rules",
    "Trace",
    "compare",
    "load",
    "read_table",
    "search",
]
_MODULES = {
    **dict.fromkeys(__all__, "estimators"),
    "Network": "nn.network",
    "Rules": "explain.rules.extract",
    "Trace": "nn.network",
    "read_table": "tables.read",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that the command line pays only for what it runs."""
    if name not in _MODULES:
        raise AttributeError(f"module 'plainprop' has no attribute {name!r}")
    return getattr(import_module(f"plainprop.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
