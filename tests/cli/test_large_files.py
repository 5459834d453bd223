"""Files that are read in chunks, made small by lowering the limits. Memory is the oracle."""

import _thread
import functools
import tempfile
import threading

import numpy as np
import polars as pl
import pytest

from plainprop.model_file import load_model
from plainprop.out_of_core import sampling
from plainprop.out_of_core import training as chunked
from plainprop.tables.read import read_chunks
from plainprop.workflows import evaluation, prediction, training

ROWS = 20_000
SMALL = "--hidden 16 --members 1 --max-epochs 3"


@pytest.fixture
def in_chunks(monkeypatch):
    def switch(is_on=True):
        monkeypatch.setattr(sampling, "LARGE_CELLS", 1 if is_on else 10**12)

    switch()
    monkeypatch.setattr(sampling, "LARGE_ROWS", 5_000)
    monkeypatch.setattr(sampling, "_SAMPLE_ROWS", 2_000)
    monkeypatch.setattr(evaluation, "SAMPLE_CELLS", 20_000)
    for workflow in (evaluation, prediction, training):
        monkeypatch.setattr(workflow, "read_chunks", functools.partial(read_chunks, chunk_cells=1))
    return switch


def table(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.uniform(-1, 1, (2, rows))
    kind = random.choice(["p", "q", "r"], rows)
    y = np.sin(3 * a) + a * b + (kind == "q") + random.normal(0, 0.1, rows)
    return pl.DataFrame({"a": a, "b": b, "kind": kind, "y": y})


def graded(frame):
    return frame.with_columns(
        y=pl.Series(np.array(list("LMH"))[np.digitize(frame["y"], [-0.3, 0.8])])
    )


def write(frame, name="data.parquet"):
    frame.write_parquet(name, row_group_size=1_000)


@pytest.fixture
def sides(monkeypatch):
    """A function for the first column's cells that the scored model learned, and those held out."""
    seen, real = [], chunked._Holdout.covers

    def covers(self, chunk, rows, dataset):
        seen.append((dataset.values[:, 0], real(self, chunk, rows, dataset)))
        return seen[-1][1]

    def split():
        cells, is_held_out = map(np.concatenate, zip(*seen, strict=True))
        return cells[~is_held_out], cells[is_held_out]

    monkeypatch.setattr(chunked._Holdout, "covers", covers)
    return split


@pytest.mark.parametrize("shape", [lambda frame: frame, graded], ids=["numbers", "classes"])
def test_a_file_sorted_by_its_target_trains_as_well_as_a_shuffled_one(cli, in_chunks, shape):
    write(shape(table(3_000, seed=1)), "new.parquet")
    errors = []
    for frame in (shape(table()), shape(table()).sort("y")):
        write(frame)
        found = cli(f"train data.parquet --target y -o m.bpn {SMALL} --json").json
        assert found["rows"] == ROWS == found["learned"]
        scores = cli("evaluate m.bpn new.parquet --json").json["scores"]
        errors.append(scores.get("rmse") or scores["log_loss"])
    assert errors[1] < 1.1 * errors[0]
    assert errors[1] < (0.13 if shape is not graded else 0.2)


def test_rows_that_the_sample_misses_still_settle_the_columns(cli, in_chunks):
    frame = graded(table())
    frame[7, "a"], frame[15_000, "b"], frame[19_990, "kind"] = 40.0, None, "rare"
    frame[[11, 12, 13], "y"] = "scarce"
    write(frame)
    assert cli(f"train data.parquet --target y -o m.bpn {SMALL} --class-weight balanced").code == 0
    model = load_model("m.bpn")
    a, b, kind = model.schema.columns
    assert (a.high, b.has_missing, "rare" in kind.levels) == (40.0, True, True)
    assert "scarce" in model.target.classes[0]


def with_levels(rows, seed):
    """Two columns of many levels, whose effects only all the rows together can show."""
    effects = np.random.default_rng(0).normal(size=(2, 1_000))
    random = np.random.default_rng([seed, 1])
    shop, item = random.integers(1_000, size=(2, rows))
    y = pl.col("y") + effects[0, shop] + effects[1, item] + random.normal(0, 1, rows)
    levels = {
        "shop": np.char.add("s", shop.astype(str)),
        "item": np.char.add("i", item.astype(str)),
    }
    return table(rows, seed).with_columns(y=y, **levels)


@pytest.mark.parametrize(
    "shape",
    [lambda frame: frame, graded, lambda frame: frame.with_columns(pl.col("y").exp().sqrt())],
    ids=["numbers", "classes", "amounts"],
)
def test_many_levels_are_learned_as_well_as_in_memory(cli, in_chunks, shape):
    write(shape(with_levels(ROWS, 1)))
    write(shape(with_levels(5_000, 2)), "new.parquet")
    errors = []
    for is_on in (True, False):
        in_chunks(is_on)
        stated = cli(f"train data.parquet --target y -o m.bpn {SMALL} --json").json["scores"]
        scores = cli("evaluate m.bpn new.parquet --json").json["scores"]
        metric = "mae" if "mae" in scores else "log_loss"
        assert stated[metric] > 0.9 * scores[metric]  # no held-out row gave its level an effect
        errors.append(scores[metric])
    assert errors[0] < 1.03 * errors[1]


def test_copies_do_not_give_each_other_their_levels_effects(cli, in_chunks):
    noise = np.random.default_rng(0).normal(size=ROWS // 4)
    write(pl.concat([with_levels(ROWS // 4, 1).with_columns(y=noise)] * 4))
    cli(f"train data.parquet --target y -o m.bpn {SMALL}")
    assert load_model("m.bpn").predict(with_levels(1_000, 2)).std() < 0.2


def test_levels_past_the_limit_are_left_to_the_random_rows(cli, in_chunks, monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE_ROWS", 100)
    write(with_levels(ROWS, 1))
    for limit, least, most in ((1_000, 1_000, 1_000), (300, 300, 999)):
        monkeypatch.setattr(sampling, "_MOST_LEVELS", limit)
        cli(f"train data.parquet --target y --ignore item -o m.bpn {SMALL}")
        assert least <= len(load_model("m.bpn").schema.columns[-1].levels) <= most


@pytest.mark.parametrize(
    ("n_settings", "noise", "jitter"),
    [(ROWS // 2, 0, 0), (200, 0.1, 0), (100, 0.1, 1e-3)],
    ids=["copies", "repeats", "near-copies"],
)
def test_a_repeated_row_is_never_on_both_sides(cli, in_chunks, sides, n_settings, noise, jitter):
    random = np.random.default_rng(0)
    rows = pl.concat(
        [table(n_settings).with_columns(pl.col("a").rank() * 1.0)] * (ROWS // n_settings)
    )
    write(
        rows.with_columns(
            pl.col("a", "b") + random.normal(0, 1, ROWS) * jitter,
            pl.col("y") + random.normal(0, noise, ROWS),
        )
    )
    found = cli(f"train data.parquet --target y {SMALL} --json").json
    learned, held_out = sides()
    assert (found["learned"], found["scored_rows"]) == (ROWS, len(held_out))
    assert len(held_out) > 500
    assert not set(learned.round()) & set(held_out.round())


@pytest.mark.parametrize("prefix", ["", "lot "])
def test_a_group_is_never_on_both_sides(cli, in_chunks, sides, prefix):
    write(table().with_columns(batch=prefix + (pl.col("a") * 10).floor().cast(str)))
    assert (
        cli(f"train data.parquet --target y --group batch {SMALL} --json").json["learned"] == ROWS
    )
    learned, held_out = (set(np.floor(cells * 10)) for cells in sides())
    assert (len(learned), len(held_out)) == (16, 4)


def test_ordered_rows_are_scored_on_the_latest_with_answers(cli, in_chunks, sides):
    frame = table().sort("a")
    frame[list(range(ROWS - 3_000, ROWS)), "y"] = None
    write(frame)
    found = cli(f"train data.parquet --target y --ordered {SMALL} --json").json
    assert (found["scheme"], found["blank_targets"]) == ("later_rows", 3_000)
    np.testing.assert_array_equal(sides()[1], frame["a"][-3_000 - found["scored_rows"] : -3_000])
    assert "last_value" in found["baselines"]


def test_a_class_that_comes_last_is_scored_as_missed_and_then_learned(cli, in_chunks):
    is_late = pl.int_range(ROWS) >= 0.85 * ROWS
    frame = graded(table()).with_columns(
        y=pl.when(is_late).then(pl.lit("new")).otherwise("y"),
        b=pl.col("b") + 5 * is_late,
        day=(pl.int_range(ROWS) // 10).cast(pl.Date),
    )
    write(frame.reverse())
    found = cli(f"train data.parquet --target y --ignore day -o m.bpn {SMALL} --json").json
    assert (found["scheme"], found["scores"]["recall"]["new"]) == ("later_rows", 0)
    assert found["scores"]["accuracy"] < 0.3
    assert (load_model("m.bpn").predict(frame[-100:]) == "new").all()


def test_a_chunk_without_weight_is_passed_over(cli, in_chunks):
    write(table().with_columns(w=1 * (pl.int_range(ROWS) >= 3_000)))
    assert cli(f"train data.parquet --target y --weight w {SMALL} --json").json["learned"] == 17_000


def test_weights_hold_across_chunks(cli, in_chunks):
    half = pl.int_range(ROWS) < ROWS // 2
    write(table().with_columns(y=half * 10.0 + pl.col("b") / 99, w=1.0 + 3 * half))
    cli(f"train data.parquet --target y --weight w -o m.bpn {SMALL}")
    assert load_model("m.bpn").predict(table(500, 1)).mean() == pytest.approx(8.0, abs=0.3)


def test_balanced_classes_count_alike_in_a_file_sorted_by_class(cli, in_chunks):
    """The inputs say nothing, so the best probability is each class's part of the weight."""
    write(table().with_columns(y=pl.int_range(ROWS) < ROWS // 10))
    cli(f"train data.parquet --target y --class-weight balanced -o m.bpn {SMALL}")
    probabilities = load_model("m.bpn").predict_table(table(500, 1))
    assert probabilities.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.07)


def test_a_test_file_frees_all_rows_and_loses_its_repeats(cli, in_chunks):
    write(table())
    write(pl.concat([table()[:40], table(300, seed=1)]), "test.parquet")
    result = cli(f"train data.parquet --target y --test test.parquet {SMALL} --json")
    assert (result.json["learned"], result.json["scored_rows"]) == (ROWS, 300)
    assert "40 test rows" in result.err


@pytest.mark.parametrize("shape", [lambda frame: frame, graded], ids=["numbers", "classes"])
def test_evaluate_and_predict_agree_with_memory(cli, in_chunks, shape):
    frame = shape(table()).sort("y")
    frame[list(range(1_500)), "y"] = None
    frame[[9_000, 15_000], "kind"] = "strange"
    frame.write_csv("data.csv")
    write(frame)
    write(shape(table(2_000, 1)), "few.parquet")
    cli(f"train few.parquet --target y -o m.bpn {SMALL}")
    results, notices = [], []
    for is_on in (True, False):
        in_chunks(is_on)
        assert cli(f"predict m.bpn data.csv -o {is_on}.csv").code == 0
        predicted = cli(f"predict m.bpn data.parquet -o {is_on}.parquet --json")
        assert predicted.json["rows"] == ROWS
        notices.append(predicted.err)
        results.append(cli("evaluate m.bpn data.parquet --json").json)
    assert pl.read_csv("True.csv").equals(pl.read_csv("False.csv"))
    assert pl.read_parquet("True.parquet").equals(pl.read_parquet("False.parquet"))
    assert notices[0] == notices[1]
    assert "2 rows have a level" in notices[0]
    in_parts, whole = results
    assert (in_parts["rows"], in_parts["confusion"]) == (whole["rows"], whole["confusion"])
    for name, value in whole["scores"].items():
        assert in_parts["scores"][name] == pytest.approx(value, abs=1e-4 if name == "auc" else 1e-9)


def test_the_training_file_is_recognised_and_the_counts_are_shown(cli, in_chunks):
    table().write_csv("data.csv")
    assert f"of the {ROWS:,} rows" in cli(f"train data.csv --target y -o m.bpn {SMALL}").out
    assert cli("evaluate m.bpn data.csv --json").json["share_seen"] == 1.0


def test_an_option_that_needs_all_rows_says_so(cli, in_chunks):
    write(table())
    result = cli(f"train data.parquet --target y --patience 2 {SMALL} --json")
    assert "--patience needs all rows" in result.err
    assert "learned" not in result.json


def test_a_split_reads_the_file_whole(cli, in_chunks):
    write(table())
    result = cli(f"train data.parquet --target y --split 70/15/15 {SMALL} --json")
    assert "this --split needs all rows" in result.err
    assert result.json["parts"]["test"]["rows"] == pytest.approx(0.15 * ROWS, abs=1)


def test_a_time_limit_or_ctrl_c_keeps_the_model_so_far(cli, in_chunks, monkeypatch):
    write(table())
    endless = "train data.parquet --target y --hidden 8 --members 1 --max-epochs 1000000"
    assert cli(f"{endless} --max-seconds 0.5 --json").json["stop_reason"] == "max_seconds"

    def blocks(*given, real=chunked._read_blocks):
        threading.Timer(0.2, _thread.interrupt_main).start()
        return real(*given)

    monkeypatch.setattr(chunked, "_read_blocks", blocks)
    assert cli(f"{endless} -o m.bpn").code == 130
    assert load_model("m.bpn").stop_reason == "interrupted"


def test_a_missing_temporary_folder_is_named(cli, in_chunks, monkeypatch, tmp_path):
    write(table())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    result = cli(f"train data.parquet --target y {SMALL}")
    assert result.code == 2
    assert "TMPDIR" in result.err
