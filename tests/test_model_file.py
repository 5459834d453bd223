import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors
import safetensors.numpy

from plainprop import (
    BPClassifier,
    BPRegressor,
    PlainpropError,
    PlainpropNotice,
    load,
    model_file,
    read_table,
)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pl.DataFrame({"温度": random.random(80) + 1000, 'a"b': random.choice(["007", "NA"], 80)})
    return X, np.where(X["温度"] > 1000.5, "高", "低")


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.bpn"
    BPClassifier(hidden=(3,), members=2).fit(*table).save(path)
    return path


def rewritten(source, to, change):
    """The file with an edit made and its checksum mended, as another program might write it."""
    with safetensors.safe_open(source, "numpy") as file:
        metadata = file.metadata()
    arrays = safetensors.numpy.load_file(source)
    change(metadata, arrays)
    metadata["sha256"] = model_file._checksum(metadata["model"], arrays)
    safetensors.numpy.save_file(arrays, to, metadata)
    return to


def test_a_loaded_model_is_the_saved_one(table, tmp_path):
    X, y = table
    numbers = np.column_stack([X["温度"], -X["温度"]])
    weighted = BPClassifier(
        class_weight={"高": 2}, positive="低", threshold=0.3, hidden=[np.int64(4)]
    )
    for model in (
        weighted.fit(X, y),
        BPRegressor().fit(X, numbers),
        BPClassifier().fit(X, y == "高"),
    ):
        model.save(tmp_path / "m.bpn")
        loaded = load(tmp_path / "m.bpn")
        assert type(loaded) is type(model)
        assert loaded.predict(X).dtype == model.predict(X).dtype
        np.testing.assert_array_equal(loaded.model_.predict_table(X), model.model_.predict_table(X))
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
        assert loaded.history_.equals(model.history_)
        assert (loaded.class_weight, loaded.threshold) == (model.class_weight, model.threshold)


def test_the_file_holds_no_training_rows(table, saved):
    """A column's ends and median are in it by design, and no other cell is."""
    content = saved.read_bytes()
    cells = table[0]["温度"].to_numpy()
    found = [x for x in cells if x.tobytes() in content or repr(float(x)).encode() in content]
    assert len(found) <= 3


@pytest.mark.parametrize("seed", range(30))
def test_a_damaged_file_is_refused_or_still_right(table, saved, tmp_path, seed):
    random, content = np.random.default_rng(seed), bytearray(saved.read_bytes())
    if seed % 3:
        content[random.integers(len(content))] ^= 1 << random.integers(8)
    else:
        del content[random.integers(len(content)) :]
    (tmp_path / "m.bpn").write_bytes(content)
    try:
        loaded = load(tmp_path / "m.bpn")
    except PlainpropError:
        return
    np.testing.assert_array_equal(
        loaded.predict_proba(table[0]), load(saved).predict_proba(table[0])
    )


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "m.bpn"
    for content in (
        b"",
        b"a,b\n1,2\n",
        pickle.dumps([1]),
        safetensors.numpy.save({"w": np.ones(2)}),
    ):
        path.write_bytes(content)
        with pytest.raises(PlainpropError, match="not a plainprop model"):
            load(path)
    with pytest.raises(PlainpropError, match="no model file"):
        load(tmp_path / "absent.bpn")


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    newer = rewritten(saved, tmp_path / "m.bpn", lambda metadata, _: metadata.update(version="99"))
    with pytest.raises(PlainpropError, match="Upgrade"):
        load(newer)


@pytest.mark.parametrize("version", ["0", "-1", "one", "", "1.5", "9" * 5000], ids=lambda v: v[:5])
def test_a_version_that_no_release_writes_is_damage(saved, tmp_path, version):
    odd = rewritten(saved, tmp_path / "m.bpn", lambda metadata, _: metadata.update(version=version))
    with pytest.raises(PlainpropError, match="damaged"):
        load(odd)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("units.feature", lambda a: a + 100),
        ("features.column", lambda a: a - 1),
        ("members.0.weights.0", lambda a: a[1:]),
        ("members.1.weights.1", lambda a: np.tile(a, 2)),
        ("members.0.biases.0", lambda a: a * np.nan),
        ("coding.scale", lambda a: np.tile(a, 3)),
    ],
)
def test_shapes_are_checked_before_a_kernel_sees_them(saved, tmp_path, name, edit):
    wrong = rewritten(
        saved, tmp_path / "m.bpn", lambda _, arrays: arrays.update({name: edit(arrays[name])})
    )
    with pytest.raises(PlainpropError, match="damaged"):
        load(wrong)


def test_a_failed_save_leaves_the_earlier_file_whole(saved, tmp_path, monkeypatch):
    path, model = tmp_path / "m.bpn", load(saved)
    path.write_bytes(b"earlier")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(PlainpropError, match="No space left"):
        model.save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [
        ("m.bpn", b"earlier")
    ]


def test_the_description_is_plain_json(saved):
    with safetensors.safe_open(saved, "numpy") as file:
        assert json.loads(file.metadata()["model"])["target"]["classes"][0]["labels"] == [
            "低",
            "高",
        ]


RELEASED = Path(__file__).parent / "models"


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED.glob("*.bpn")))
def test_files_of_released_versions_still_predict_and_learn(name):
    expected = json.loads((RELEASED / "predictions.json").read_text("utf-8"))[name]
    rows = read_table(RELEASED.parent.parent / "examples" / expected["table"])[:3]
    model = load(RELEASED / f"{name}.bpn")
    np.testing.assert_allclose(model.model_.predict_table(rows), expected["y_pred"], atol=1e-4)
    (target,) = model.model_.target.names
    model.partial_fit(rows.drop(target), rows[target])
    assert np.isfinite(model.model_.predict_table(rows)).all()


def contents(path):
    """A file's description, and its arrays."""
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["model"]), safetensors.numpy.load_file(path)


def leaves(value, path=()):
    """Each plain value in some JSON, by the keys that lead to it."""
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, part in parts for at, leaf in leaves(part, (*path, key)).items()}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.bpn")), ids=lambda path: path.stem)
def test_files_of_released_versions_open_whole(path, tmp_path):
    """Saved anew, a file has the same keys and values, so no renamed field has been lost."""
    load(path).save(tmp_path / "again.bpn")
    (old, old_arrays), (new, new_arrays) = contents(path), contents(tmp_path / "again.bpn")
    old["notes"].get("assessment", {}).get("verdict", {}).pop("words", None)  # never read
    new = leaves(new)
    assert {at: new.get(at) for at in leaves(old)} == leaves(old)
    np.testing.assert_equal(new_arrays, old_arrays)


@pytest.mark.parametrize("name", ["v1-compact", "v1-pruned", "v1-searched", "v1-chunked"])
def test_a_version_1_model_withstands_a_code_and_a_typo_in_an_update(name):
    table = read_table(RELEASED.parent.parent / "examples" / "mixes.csv")
    X, y = table.drop("strength"), table["strength"]
    model = load(RELEASED / f"{name}.bpn")
    before = model.score(X, y)
    coded = X[:3].with_columns(water=X["water"][:3].scatter(2, 999999))
    with pytest.warns(PlainpropNotice, match='"strength" in row 1'):
        model.partial_fit(coded, y[:3].scatter(0, 9999999))
    assert model.score(X, y) > before - 0.05
    assert np.isfinite(model.sensitivity(X, "water")["output"].to_numpy()).all()
    assert np.isfinite(model.optimize().settings["cement"])
