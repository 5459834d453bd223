"""Telling a file's format by its contents, since names such as .xls and .txt promise little."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from plainprop.errors import PlainpropError
from plainprop.tables.arff import Arff, is_arff
from plainprop.tables.columns import ColumnFormat, ReadOptions
from plainprop.tables.content import Content
from plainprop.tables.delimited import Delimited
from plainprop.tables.names import check_width, distinct_names
from plainprop.tables.row_options import row_range
from plainprop.tables.source import Source, Tell
from plainprop.tables.table import Layout, Table
from plainprop.tables.text import open_text

WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PARQUET_MAGIC = (b"PAR1\x15", b"PAR1\x19", b"PAR1\x26")
_PARQUET_PART_CELLS = 1 << 17
_FOREIGN = {
    rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": (
        "is compressed. Unpack it first"
    ),
    rb"(?is)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|\?xml|table|meta)\b": (
        "is a web page or XML. Open it in Excel, and save it as xlsx or CSV"
    ),
    rb'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:': "is JSON. Save the table as CSV, xlsx or Parquet",
    rb"(?s)%PDF-|\x89PNG|\xff\xd8\xff|MATLAB \d|\x93NUMPY|SQLite format|.{4}\0{4}\{\"": (
        "is not a table that can be read. Save the table as CSV, xlsx or Parquet"
    ),
}


def open_source(content: Content, options: ReadOptions, known: Sequence[ColumnFormat]) -> Source:
    """Open a file in whichever format it is."""
    head = content.read(0, 512)
    if head.startswith(WORKBOOK_MAGIC):
        from plainprop.tables.workbooks import Workbook

        _refuse(options, "a workbook", "separator", "encoding")
        return Workbook(content, options, known)
    if head.startswith(PARQUET_MAGIC):
        _refuse(options, "a Parquet file", "separator", "encoding", "sheet", "header_row")
        return Parquet(content, options)
    for pattern, complaint in _FOREIGN.items():
        if re.match(pattern, head):
            raise PlainpropError(f'"{content.name}" {complaint}.')
    file = open_text(content, options.encoding)
    text = file.text(file.pieces[0])
    if len(re.findall("[\0-\x08\x0e-\x19]", text[:4096])) > max(4, len(text[:4096]) // 20):
        raise PlainpropError(
            f'"{content.name}" is not text in {file.encoding}, nor a workbook or Parquet file. '
            "Save the table as CSV or xlsx, or name its encoding with --encoding."
        )
    if is_arff(text):
        _refuse(options, "an ARFF file", "separator", "sheet", "header_row")
        return Arff(file, options)
    _refuse(options, "a text file", "sheet")
    return Delimited(file, options, known)


def _refuse(options: ReadOptions, found: str, *names: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            flag = name.replace("_", "-")
            raise PlainpropError(f"--{flag} does not apply to {found}. Leave it out.")


class Parquet(Source):
    """A file whose columns have names and types already."""

    layout = Layout("parquet")

    def __init__(self, content: Content, options: ReadOptions) -> None:
        self._name = content.name
        with self._reading():
            self._scan = pl.scan_parquet(content.origin, glob=False, hive_partitioning=False)
            self.width = len(self._scan.collect_schema())
            check_width(self.width)
            height = self._scan.select(pl.len()).collect().item()
        first, last = row_range(options)
        rows = range(first, min(last, height) + 1)
        size = _PARQUET_PART_CELLS // max(self.width, 1)
        self._parts = [rows[at : at + size] for at in range(0, max(len(rows), 1), size)]
        self.part_rows = [len(part) for part in self._parts]

    def cells(self, parts: Sequence[int], tell: Tell, as_text: bool = False) -> Table:
        runs: list[range] = []
        for part in (self._parts[at] for at in parts):
            joins = runs and runs[-1].stop == part.start
            runs.append(range(runs.pop().start, part.stop) if joins else part)
        with self._reading():
            frames = [self._scan.slice(run.start - 1, len(run)).collect() for run in runs]
        numbers = runs[0] if len(runs) == 1 else [number for run in runs for number in run]
        frame = pl.concat(frames)
        frame.columns = distinct_names(frame.columns)
        return Table(frame, (), numbers, layout=self.layout)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise PlainpropError(
                f'"{self._name}" is a damaged Parquet file ({str(error)[:100].strip()}). '
                "Copy or save it again."
            ) from error
