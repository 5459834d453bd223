"""The files that a workflow writes: checking their places before any work, and naming a model."""

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from plainprop.errors import PlainpropError
from plainprop.io import FilePath, check_writable, make_folder
from plainprop.model import Model
from plainprop.model_file import save_model
from plainprop.report import WORKBOOK
from plainprop.tables.write import check_suffix
from plainprop.workflows import MODEL_SUFFIX, TABLE_SUFFIXES


def check_outputs(
    inputs: Iterable[str | None],
    *tables: str | None,
    model: str | None = None,
    report: FilePath | None = None,
    figures: FilePath | None = None,
    plot: str | None = None,
) -> None:
    """Refuse a path that cannot be written, has the wrong suffix, or is another file of the job.

    The folder for `figures` is made.
    """
    workbook = None if figures is None else str(make_folder(figures) / WORKBOOK)
    taken = list(inputs)
    for path in (workbook, model, *tables, report, plot):
        if path is not None:
            check_writable(str(path), taken)
            taken.append(str(path))
    for path in filter(None, tables):
        check_suffix(path)
    for path, suffixes in ((report, [".html", ".htm"]), (plot, [".png", ".svg"])):
        if path and Path(path).suffix.lower() not in suffixes:
            raise PlainpropError('"{path}" must end in one of {ends}.', path=path, ends=suffixes)
    if model and Path(model).suffix.lower() in TABLE_SUFFIXES:
        raise PlainpropError('"{path}" is a name for a table. End a model in .bpn.', path=model)


def model_path(path: str | None, data: str) -> str:
    """Return `path`, or else an unused name after `data` in the current folder."""
    return path or _free_name("model" if data == "-" else Path(data).stem)


def write_model(model: Model, path: str | None, data: str) -> str:
    """Save a model at `model_path`, and return that."""
    # Whoever pressed Ctrl-C may have done so to save the file that is there.
    if path and not (model.stop_reason == "interrupted" and os.path.lexists(path)):
        save_model(model, path)
        return path
    while True:
        name = model_path(path and _free_name(f"{Path(path).with_suffix('')}-interrupted"), data)
        check_writable(name)
        with suppress(FileExistsError):  # another run has just taken that name
            Path(name).touch(exist_ok=False)
            break
    try:
        save_model(model, name)
    except BaseException:
        Path(name).unlink(missing_ok=True)
        raise
    return name


def _free_name(stem: str) -> str:
    """Return the first of stem.bpn, stem-2.bpn and so on that no file has."""
    endings = (f"-{k}{MODEL_SUFFIX}" if k > 1 else MODEL_SUFFIX for k in itertools.count(1))
    return next(stem + ending for ending in endings if not os.path.lexists(stem + ending))
