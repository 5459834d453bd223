"""Where results may be written. Everything is checked before any work is done."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from plainprop.errors import PlainpropError

if TYPE_CHECKING:
    from plainprop.model import Model

MODEL_SUFFIX = ".bpn"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arff")


def check_output(path: str | None, *others: str | None, suffixes: Sequence[str] = ()) -> None:
    """Refuse a place that cannot be written, or that is one of the command's `others` files."""
    if path is None:
        return
    place = Path(path)
    if any(_is_same_file(place, Path(other)) for other in others if other):
        raise PlainpropError(
            f'Writing to "{path}" would replace a file that this command also uses. '
            "Choose another name."
        )
    if suffixes and place.suffix.lower() not in suffixes:
        raise PlainpropError(f'"{path}" must end in one of {", ".join(suffixes)}.')
    try:
        if path.endswith(("/", os.sep)) or (place.exists() and not place.is_file()):
            raise PlainpropError(f'Cannot write "{path}": it is a folder or a device, not a file.')
        if place.exists():
            place.open("rb+").close()  # it may be read-only, or open in Excel
        tempfile.TemporaryFile(dir=place.resolve().parent).close()
    except FileNotFoundError:
        raise PlainpropError(f'Cannot write "{path}": its folder does not exist.') from None
    except OSError as error:
        raise PlainpropError(f'Cannot write "{path}": {error.strerror}.') from error


def check_model_output(path: str | None, data: str, *others: str | None) -> None:
    """The same for a model's `-o`, without which the model goes to the current folder."""
    check_output(path or next(_free_names(_stem(data))), data, *others)
    if path and Path(path).suffix.lower() in TABLE_SUFFIXES:
        raise PlainpropError(
            f'"{path}" is a name for a table, but -o saves the model. End it in {MODEL_SUFFIX}.'
        )


def write_model(model: "Model", path: str | None, data: str) -> str:
    """Save to `-o`, or else under a name after DATA's that no file has. Returns the name."""
    from plainprop.model_file import save_model

    if path and model.stop_reason == "interrupted" and os.path.lexists(path):
        # Whoever pressed Ctrl-C may have done so to save that very file.
        name, path = _claim_name(f"{Path(path).with_suffix('')}-interrupted"), None
    else:
        name = path or _claim_name(_stem(data))
    try:
        save_model(model, name)
    except BaseException:
        if not path:
            Path(name).unlink(missing_ok=True)
        raise
    return name


def _stem(data: str) -> str:
    return "model" if data == "-" else Path(data).stem


def _free_names(stem: str) -> Iterator[str]:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (f"{stem}{ending}{MODEL_SUFFIX}" for ending in endings)
    return (name for name in names if not os.path.lexists(name))


def _claim_name(stem: str) -> str:
    """Creating the file first keeps two runs at once from choosing one name."""
    names = _free_names(stem)
    while True:
        try:
            Path(name := next(names)).touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError as error:
            raise PlainpropError(f'Cannot write "{name}": {error.strerror}.') from error
        return name


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # one of them is yet to be written
        return os.path.realpath(one) == os.path.realpath(other)
