"""Random tables in random dialects read back, and damaged files never crash."""

import csv
import io
import random
import zipfile
from contextlib import suppress
from datetime import date, timedelta

import polars as pl
import pytest

from plainprop.errors import PlainpropError
from plainprop.tables.read import read_file, read_table
from plainprop.tables.write import write_table

WORDS = {
    "cp1252": ["Köln", "New York", "a, b", "x;y", 'say "hi"', "Größe", "NA", "café"],
    "gbk": ["合格", "不合格", "北京 朝阳", "优", "None", "乌黑"],
}
DATE_STYLES = ["%Y-%m-%d", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d/%m/%Y", "%m/%d/%Y"]


def random_table(rng, words):
    makers = {
        "amount": lambda: round(rng.uniform(-5000, 5000), 2),
        "count": lambda: rng.randrange(-50, 900),
        "level": lambda: rng.choice(words),
        "code": lambda: rng.choice(["007", "012", "120"]),
        "day": lambda: date(2020, 1, 25) + timedelta(rng.randrange(900)),
    }
    height, missing_rate = rng.choice([6, 20, 150]), rng.choice([0, 0.1])
    columns = {}
    for at, kind in enumerate(["amount", *rng.choices(list(makers), k=rng.randint(1, 6))]):
        first = {"amount": 0.25, "day": date(2020, 1, 25), "level": words[0]}
        cells = [
            None if at and rng.random() < missing_rate else makers[kind]() for _ in range(height)
        ]
        columns[f"{kind} {at}"] = [first.get(kind) or makers[kind](), *cells]
    return pl.DataFrame(dict(rng.sample(list(columns.items()), len(columns))))


def in_random_dialect(rng, frame, legacy):
    separator, decimal = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"])
    grouped, missing, style = (
        rng.random() < 0.3,
        rng.choice(["", "?", "#N/A"]),
        rng.choice(DATE_STYLES),
    )

    def spell(cell):
        if isinstance(cell, float):
            text = f"{cell:,}" if grouped else str(cell)
            return text.translate(str.maketrans(".,", ",.")) if decimal == "," else text
        return cell.strftime(style) if isinstance(cell, date) else missing if cell is None else cell

    rows = [frame.columns, *([spell(cell) for cell in row] for row in frame.rows())]
    if rng.random() < 0.3:
        rows.insert(rng.randrange(1, len(rows)), rng.choice([[], [""] * frame.width]))
    if rng.random() < 0.3:
        rows[:0] = [["Results of 2024"] + [""] * rng.choice([0, frame.width - 1]), []]
    if rng.random() < 0.2:
        rows = [[*row, ""] for row in rows]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    ending = rng.choice(["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(rows)
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", legacy]))


def check_round_trip(seed, saved):
    rng = random.Random(seed)
    legacy = rng.choice(list(WORDS))
    frame = random_table(rng, WORDS[legacy])
    found = read_table(saved(in_random_dialect(rng, frame, legacy)))
    assert (found.columns, found.rows()) == (frame.columns, frame.rows()), f"seed {seed}"


def test_random_dialects_read_back(saved):
    for seed in range(80):
        check_round_trip(seed, saved)


@pytest.mark.usefixtures("small_blocks")
def test_random_dialects_read_back_by_blocks(saved):
    for seed in range(80, 140):
        check_round_trip(seed, saved)


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, junk = (
            rng.randrange(len(data) + 1),
            rng.choice([rng.randbytes(3), b'"', b"\n", b",", b""]),
        )
        data[at : at + rng.choice([0, 1, 3, 40])] = junk
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.2 else data)


def damaged_inside(rng, data):
    """Damage one member of a zip file, so that its checksum does not give the damage away."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as whole, zipfile.ZipFile(result, "w") as broken:
        victim = rng.choice([name for name in whole.namelist() if name.startswith("xl/w")])
        for name in whole.namelist():
            member = whole.read(name)
            broken.writestr(name, damaged(rng, member) if name == victim else member)
    return result.getvalue()


def check_damage(seed, saved, suffix):
    rng = random.Random(seed)
    frame = random_table(rng, WORDS["gbk"]).head(20)
    if suffix == ".csv":
        data = in_random_dialect(rng, frame, "gbk")
    elif suffix == ".arff":
        data = b"@relation r\n@attribute a real\n@attribute 'b c' {x,y}\n@attribute d date yyyy\n"
        data += b"@data\n" + b"1,x,2020\n{0 2,1 'y'}\n" * 3
    else:
        write_table(frame, path := saved(b"", f"whole{suffix}"))
        data = path.read_bytes()
    damage = damaged_inside if suffix == ".xlsx" and seed % 2 else damaged
    with suppress(PlainpropError):
        table = read_file(saved(damage(rng, data), f"damaged{suffix}"))
        assert table.frame.shape == table.as_typed().shape
        assert table.frame.shape == (len(table.row_numbers), len(table.formats))


@pytest.mark.parametrize("suffix", [".csv", ".arff", ".xlsx", ".parquet"])
def test_damage_gives_a_table_or_a_message(saved, suffix):
    for seed in range(60):
        check_damage(seed, saved, suffix)
