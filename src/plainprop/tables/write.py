"""Writing a table, whole or a chunk at a time, so that Excel opens it rightly."""

import codecs
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import polars as pl

from plainprop.errors import PlainpropError
from plainprop.io import FilePath, replacing
from plainprop.tables.names import distinct_names
from plainprop.text.formatting import quoted

Append = Callable[[pl.DataFrame], None]

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")

_SIMPLE = (pl.Boolean, pl.Date, pl.Datetime, pl.Null)
_FORMULA = r"^\s*[-+=@]"
# Signed amounts, and bare signs such as the grades "-" and "++", can do no harm.
_HARMLESS = (
    r"^\s*(?:[-+]+|[-+][$€£¥]?[.,]?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?[\p{L}%‰°℃$€£¥/]*)\s*$"
)
_MONITOR = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def check_suffix(path: FilePath) -> str:
    """The suffix of a file to be written, if it names a format that can be."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*SUFFIXES, *_SEPARATORS):
        raise PlainpropError(
            f'Cannot tell which format to write "{path}" in. End it with one of {quoted(SUFFIXES)}.'
        )
    return suffix


def write_table(frame: pl.DataFrame, path: FilePath | None) -> None:
    """Write CSV, TSV, xlsx or Parquet, by the suffix; or CSV to standard output for None."""
    with _appending(path, marked=path is not None and not _is_ascii(frame)) as append:
        append(frame)


@contextmanager
def writing_chunks(path: FilePath | None) -> Iterator[Append]:
    """Give a function that appends a frame. The file appears only once all is written."""
    with _appending(path, marked=True) as append:
        yield append


@contextmanager
def _appending(path: FilePath | None, marked: bool) -> Iterator[Append]:
    if path is None:
        yield _csv_appender(_to_standard_output, ",")
        return
    suffix = check_suffix(path)
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".xlsx":
            from plainprop.tables.xlsx import writing_sheet

            with writing_sheet(file) as append:
                yield lambda frame: append(_flat(frame))
        elif suffix == ".parquet":
            with _writing_parquet(file, draft.parent) as append:
                yield append
        else:
            # Without the mark, Excel reads a CSV file in the machine's own code page.
            file.write(codecs.BOM_UTF8 if marked else b"")
            yield _csv_appender(lambda text: file.write(text.encode()), _SEPARATORS[suffix])


def _is_ascii(frame: pl.DataFrame) -> bool:
    return "".join(frame.columns).isascii() and not any(
        cells.cast(pl.String).str.contains(r"[^\x00-\x7f]").any()
        for cells in frame
        if _is_text(cells)
    )


def _is_text(cells: pl.Series) -> bool:
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum)


def _to_standard_output(text: str) -> None:
    if sys.stdout.isatty():
        # An escape sequence in a cell would otherwise be run by the terminal.
        shown = pl.Series([text]).str.replace_all(_MONITOR, "\ufffd").item()
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(shown.encode(encoding, "replace").decode(encoding))
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _csv_appender(write: Callable[[str], Any], separator: str) -> Append:
    started = False

    def append(frame: pl.DataFrame) -> None:
        nonlocal started
        safe = pl.DataFrame(
            [_guarded(c.cast(pl.String)) if _is_text(c) else c for c in _flat(frame)]
        )
        safe.columns = distinct_names(_guarded(pl.Series(frame.columns, dtype=pl.String)).to_list())
        step = max(1, 2_000_000 // max(safe.width, 1))
        for start in range(0, max(safe.height, 1), step):
            rows = safe.slice(start, step)
            text = rows.write_csv(
                include_header=not started,
                separator=separator,
                datetime_format="%Y-%m-%d %H:%M:%S%.f",
            )
            write(text)
            started = True

    return append


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame with only the types that CSV and Excel have. Lists and the like become text."""

    def flat(cells: pl.Series) -> pl.Series:
        if _is_text(cells) or cells.dtype.is_numeric() or cells.dtype in _SIMPLE:
            return cells
        text = [None if cell is None else str(cell) for cell in cells.to_list()]
        return pl.Series(cells.name, text, dtype=pl.String)

    return pl.DataFrame([flat(cells) for cells in frame])


def _guarded(text: pl.Series) -> pl.Series:
    """A quote in front keeps Excel from running text such as =1+1. Reading takes it off again."""
    risky = text.str.contains(_FORMULA)
    if not risky.any():
        return text
    risky = (risky & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(text.name)


@contextmanager
def _writing_parquet(file: IO[bytes], folder: Path) -> Iterator[Append]:
    """Parquet cannot be appended to, so chunks wait in files of their own beside it."""
    with tempfile.TemporaryDirectory(prefix=".plainprop-", dir=folder) as scratch:
        waiting: list[pl.LazyFrame] = []

        def append(frame: pl.DataFrame) -> None:
            if waiting:
                part = Path(scratch, f"{len(waiting)}.parquet")
                frame.write_parquet(part, compression="lz4")
                waiting.append(pl.scan_parquet(part, glob=False))
            else:
                waiting.append(frame.lazy())

        yield append
        try:
            pl.concat(waiting or [pl.LazyFrame()], how="vertical_relaxed").sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from error
