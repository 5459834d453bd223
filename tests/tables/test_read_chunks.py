"""Large files, read in chunks."""

import polars as pl
import pytest

from plainprop.errors import PlainpropError, capture_notices
from plainprop.tables.read import estimated_shape, read_chunks, read_file

pytestmark = pytest.mark.usefixtures("small_blocks")


def lines():
    """Sorted by its target, and with columns that start blank or whole."""
    return ["id,late,x,code,y"] + [
        f"{at},{at / 4 if at > 600 else ''},{at if at < 400 else at + 0.5},00{at % 3},{at // 400}"
        for at in range(800)
    ]


def stacked(chunks):
    return pl.concat([chunk.frame for chunk in chunks], how="vertical_relaxed")


def test_chunks_add_up_to_the_whole(saved):
    text = ["A title", *lines(), "Total,1,1,,1"]
    text[300], text[500] = "1,2", ""
    path = saved("\n".join(text))
    whole, chunks = read_file(path), read_chunks(path, chunk_cells=400)
    assert len(chunks) > 5
    assert chunks.formats == whole.formats
    assert stacked(chunks).equals(whole.frame)
    assert all(chunk.frame.schema == whole.frame.schema for chunk in chunks)
    assert [n for chunk in chunks for n in chunk.row_numbers] == list(whole.row_numbers)
    assert [chunk.row_numbers[at] for chunk in chunks for at in chunk.ragged] == [301]
    assert pl.concat([chunk.as_typed() for chunk in chunks]).equals(whole.as_typed())
    assert chunks[-2].frame.equals(list(chunks)[-2].frame)


def test_a_slip_deep_in_a_file_is_named(saved):
    text = lines()
    text[555] = "554,,55..4,001,1"
    path = saved("\n".join(text))
    with pytest.raises(PlainpropError, match=r'row 556 has "55\.\.4"'):
        read_file(path)
    with pytest.raises(PlainpropError, match=r'row 556 has "55\.\.4"'):
        list(read_chunks(path, chunk_cells=400))


def test_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr("plainprop.tables.read._PARQUET_BLOCK_CELLS", 50)
    frame = pl.DataFrame({"x": [at / 2 for at in range(1000)], "y": ["a"] * 500 + ["b"] * 500})
    frame.write_parquet(tmp_path / "t.parquet", row_group_size=100)
    chunks = read_chunks(tmp_path / "t.parquet", chunk_cells=200)
    assert (len(chunks), set(chunks.sample.frame["y"])) == (10, {"a", "b"})
    assert stacked(chunks).equals(frame)
    assert estimated_shape(tmp_path / "t.parquet") == (1000, 2)


def test_estimated_shape(saved, workbook, monkeypatch):
    monkeypatch.setattr("plainprop.tables.read._HEAD_BYTES", 1000)
    assert estimated_shape(saved("a,b\n" + "1,2\n" * 4999)) == (5000, 2)
    assert estimated_shape(workbook(s=[["a"], [1]])) is None


def test_a_notice_comes_once_however_often_the_file_is_passed_over(saved):
    path = saved("\n".join(["A title", *lines(), "Total,1,1,,1"]))
    with capture_notices() as notices:
        stacked(read_chunks(path, chunk_cells=400))
    assert [str(notice)[:8] for notice in notices] == ["Passed o", "Left out"]
