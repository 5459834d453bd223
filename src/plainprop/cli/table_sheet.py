"""What `inspect` shows of a table."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import polars as pl

from plainprop.cli.descriptions import layout_words, reading_words
from plainprop.cli.terminal import figure, say, shortened, show_json, show_list, show_table
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.table import Table
from plainprop.text.formatting import counted

_LEVELS_SHOWN = 8


def show_data(table: Table, name: str, json: bool) -> None:
    columns = [
        _facts(reading, cells, len(table.ragged))
        for reading, cells in zip(table.formats, table.frame, strict=True)
    ]
    if json:
        ragged = [table.row_numbers[row] for row in table.ragged]
        found = {"rows": table.frame.height, "ragged_rows": ragged, "columns": columns}
        show_json(asdict(table.layout) | found)
        return
    show_heading(table, name)
    say()
    show_table(
        ["", "column", "kind", "blank", "values"],
        [
            [
                k + 1,
                shortened(facts["name"], 26),
                facts["kind"],
                f"{facts['missing']:,}",
                _values(reading, facts),
            ]
            for k, (reading, facts) in enumerate(zip(table.formats, columns, strict=True))
        ],
        align="><<><",
        indent=0,
        last_is_cut=True,
    )


def show_heading(table: Table, name: str) -> None:
    size = f"{counted(table.frame.height, 'row')}, {counted(table.frame.width, 'column')}"
    say(f"{'Standard input' if name == '-' else Path(name).name}: {size}")
    show_list("read as", layout_words(asdict(table.layout)))


def _facts(reading: ColumnFormat, cells: pl.Series, n_ragged: int) -> dict[str, Any]:
    facts = {"name": reading.name, "kind": reading.kind, "missing": cells.null_count() - n_ragged}
    if reading.kind in ("number", "date"):
        facts |= {"low": cells.min(), "high": cells.max()}
    if reading.kind == "category":
        counts = cells.drop_nulls().cast(pl.String).alias("level").value_counts()
        commonest = counts.sort(["count", "level"], descending=[True, False])["level"]
        facts |= {"levels": counts.height, "commonest": commonest.head(_LEVELS_SHOWN).to_list()}
    details = {key: getattr(reading, key) for key in ("unit", "decimal", "date_order")}
    return facts | {key: value for key, value in details.items() if value}


def _values(reading: ColumnFormat, facts: dict[str, Any]) -> str:
    if reading.kind == "category":
        more = ", ..." * (facts["levels"] > _LEVELS_SHOWN)
        return f"{counted(facts['levels'], 'level')}: {', '.join(facts['commonest'])}{more}"
    if facts.get("low") is None:
        return "left out of training"
    ends = [facts["low"], facts["high"]]
    if reading.kind == "number":
        shown = [figure(float(end), 6) for end in ends]
    else:
        shown = [str(end).removesuffix(" 00:00:00") for end in ends]
    return ", ".join([*reading_words(reading), " to ".join(shown)])
