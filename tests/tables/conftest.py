import csv
import io
import warnings

import pytest
import xlsxwriter

from plainprop.errors import PlainpropNotice
from plainprop.tables.read import read_table


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes as a file."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    """Save sheets, each a list of rows, as xlsx. `touch` may then change the workbook."""

    def save(touch=None, **sheets):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
            if touch:
                touch(book, book.worksheets()[0])
        return path

    return save


@pytest.fixture
def notices():
    """A function that gives all notices so far, as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PlainpropNotice)
        yield lambda: "\n".join(str(w.message) for w in caught if w.category is PlainpropNotice)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few hundred rows take the paths of one with millions."""
    monkeypatch.setattr("plainprop.tables.text_file._MIN_BLOCK_BYTES", 512)
    monkeypatch.setattr("plainprop.tables.text_file._POLARS_BYTES", 2048)


@pytest.fixture
def column(saved):
    """Read cells as the first column of a file."""

    def read(cells, name="x", separator="\t", **options):
        text = io.StringIO()
        rows = [[name, "a", "b"], *([cell, at % 3, at % 2] for at, cell in enumerate(cells))]
        csv.writer(text, delimiter=separator).writerows(rows)
        return read_table(saved(text.getvalue()), **options)[name]

    return read
