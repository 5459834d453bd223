import numpy as np
import polars as pl
import pytest

from plainprop import BPRegressor, PlainpropNotice, load
from plainprop.data.dataset import make_dataset, make_dataset_like
from plainprop.data.outliers import find_core
from plainprop.data.typos import find_target_limits, without_typos
from plainprop.options import Options
from plainprop.tables.read import read_file
from plainprop.tables.table import ReadOptions
from plainprop.workflows.files import InputSpec, select_rows

TAILS = {
    "cities": lambda random, n: 1e4 * (1 + random.pareto(1.0, n)),
    "incomes": lambda random, n: random.lognormal(10, 2, n),
    "claims": lambda random, n: (random.random(n) < 0.3) * random.lognormal(6, 1.5, n),
    "counts": lambda random, n: random.negative_binomial(0.3, 0.05, n) * 1.0,
}


def line(rows=400):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 2))
    return X, 200 + 20 * X[:, 0] + 5 * X[:, 1] + random.normal(0, 3, rows)


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("rows", [50, 1_000])
def test_a_true_tail_is_not_cut(tail, rows):
    for random in map(np.random.default_rng, range(20)):
        y = TAILS[tail](random, rows)
        dataset = make_dataset(random.normal(size=(rows, 2)), y, "regression", Options())
        assert np.isinf(find_target_limits(dataset, None)).all()


@pytest.mark.parametrize("code", [999999, -9999, 1e30])
def test_a_code_lies_outside_the_core(code):
    values = np.random.default_rng(0).normal(20, 5, 200)
    assert find_core(np.unique([code, *values])) == (values.min(), values.max())


@pytest.mark.parametrize("typo", [9999999, 2051.0, -99999])
def test_a_typo_in_the_target_is_named_and_harms_no_other_row(typo):
    X, y = line()
    spoiled = np.where(np.arange(len(y)) == 6, typo, y)
    with pytest.warns(PlainpropNotice, match='"y" in row 7'):
        model = BPRegressor().fit(X, spoiled)
    assert np.std(model.predict(X) - y) < 3.2
    assert BPRegressor(keep="y").fit(X, spoiled).model_.fingerprints[0].rows == len(y)


def test_a_row_that_is_large_in_an_input_too_is_no_typo():
    X, y = line()
    X[0, 0], y[0] = 500, 10_200
    dataset = make_dataset(X, y, "regression", Options())
    assert np.isinf(find_target_limits(dataset, None)).all()


@pytest.mark.parametrize("preset", ["auto", "compact"])
@pytest.mark.parametrize("fraction", [0.003, 0.3, 0.6])
def test_a_code_in_an_input_does_not_flatten_the_other_rows(preset, fraction):
    X, y = line(1_000)
    is_coded = np.arange(len(y)) < fraction * len(y)
    X[is_coded, 0] = 999999
    errors = BPRegressor(preset=preset).fit(X, y).predict(X) - y
    assert np.std(errors[~is_coded]) < 3.6


def test_a_999_that_an_input_tells_is_true_and_one_at_random_is_a_code():
    X, y = line(400)
    is_chosen = np.random.default_rng(1).random(len(y)) < 0.1
    for is_999, is_code in [(X[:, 0] > np.quantile(X[:, 0], 0.9), False), (is_chosen, True)]:
        dataset = make_dataset(X, np.where(is_999, 9999, y), "regression", Options())
        assert np.isfinite(find_target_limits(dataset, None)[1, 0]) == is_code


def test_a_typo_does_not_come_back_in_an_update():
    X, y = line()
    model = BPRegressor().fit(X, y)
    with pytest.warns(PlainpropNotice, match='"y" in row 7'):
        model.partial_fit(X, np.where(np.arange(len(y)) == 6, 9999999, y))
    assert np.std(model.predict(X) - y) < 3.3


@pytest.mark.parametrize("fraction", [0.002, 0.01])
@pytest.mark.parametrize("typos", [[9999999], [9999999, 1234567, 88888888, 20510, -9999]])
def test_many_typos_are_all_left_out(fraction, typos):
    X, y = line(4_000)
    rows = np.arange(0, len(y), round(1 / fraction))
    y[rows] = np.resize(typos, len(rows))
    dataset = without_typos(make_dataset(X, y, "regression", Options()), None)
    assert np.array_equal(dataset.y_true[:, 0], np.delete(y, rows))


def test_rare_large_values_that_an_input_makes_likelier_are_true():
    X, y = line(4_000)
    y[(X[:, 1] > 1) & (np.arange(len(y)) % 16 == 0)] *= 100
    assert len(without_typos(make_dataset(X, y, "regression", Options()), None)) == len(y)


def later_rows(training_y, y):
    X = line(len(training_y) + len(y))[0]
    first = without_typos(make_dataset(X[len(y) :], training_y, "regression", Options()), None)
    return without_typos(make_dataset_like(first.schema, first.target, X[: len(y)], y), None)


@pytest.mark.parametrize("y", [[205, 2051], [190, 9999999, 9999999, 9999999, 9999999]])
def test_a_few_later_rows_are_judged_by_the_training_rows(y):
    assert later_rows(line()[1], y).y_true.tolist() == [y[:1]]


def test_later_rows_that_have_all_moved_are_no_typos():
    assert len(later_rows(line()[1], 5_000 + line(20)[1])) == 20


@pytest.mark.parametrize("tail", TAILS)
def test_a_true_tail_is_not_cut_in_later_rows(tail):
    for random in map(np.random.default_rng, range(20)):
        assert len(later_rows(TAILS[tail](random, 200), TAILS[tail](random, 40))) == 40


def test_a_saved_model_knows_a_typo_in_a_small_update(tmp_path):
    X, y = line()
    BPRegressor().fit(X, y).save(tmp_path / "model.bpn")
    model = load(tmp_path / "model.bpn")
    with pytest.warns(PlainpropNotice, match='"y" in row 2'):
        model.partial_fit(X[:2], [y[0], 9999999])
    assert np.std(model.predict(X) - y) < 3.3


def test_a_typo_in_a_file_costs_its_row_only_that_target(tmp_path):
    X, y = line()
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "z": -y})
    spec = InputSpec.from_model(BPRegressor().fit(frame[:, :2], frame[:, 2:]).model_)
    (tmp_path / "new.csv").write_text("a,b,y,z\n0,0,9999999,-201\n0,1,205,-204\n1,0,99999,9999\n")
    rows = select_rows(spec, read_file(tmp_path / "new.csv", ReadOptions()), with_targets=True)
    np.testing.assert_equal(rows.y_true, [[np.nan, -201], [205, -204]])


def kept_targets(X, y):
    return without_typos(make_dataset(X, y, "regression", Options()), None).y_true[:, 0]


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("sign", [1, -1])
def test_floods_in_the_rows_of_most_rain_are_true(count, sign):
    X, y = line(800)
    y[np.argsort(sign * X[:, 1])[-count:]] *= 100
    assert len(kept_targets(X, y)) == len(y)


def test_typos_at_random_are_seldom_explained():
    X, y = line(300)
    draws = [np.random.default_rng(seed).permutation(300) < 2 + seed % 5 for seed in range(200)]
    assert sum(len(kept_targets(X, np.where(at, 100 * y, y))) == 300 for at in draws) <= 2


@pytest.mark.parametrize(("code", "step"), [(32767, 33), (8888, 20), (-9999, 4)])
def test_one_far_value_repeated_is_a_code_unless_an_input_explains_it(code, step):
    X, y = line(800)
    is_coded = np.arange(800) % step == 0
    assert np.array_equal(kept_targets(X, np.where(is_coded, code, y)), y[~is_coded])
    assert len(later_rows(y, np.where(is_coded, code, y)[:400])) == np.sum(~is_coded[:400])
    assert len(kept_targets(X, np.where(X[:, 1] > 1.5, code, y))) == 800


def test_zeros_and_a_cap_are_no_codes():
    X, y = line(800)
    assert len(kept_targets(X, np.where(np.arange(800) % 5, 5_000 + y, 0))) == 800
    assert len(kept_targets(X, np.minimum(y, 215))) == 800


def test_a_run_of_far_later_rows_is_learned():
    assert len(later_rows(line()[1], [*line(200)[1], 2900, 3400, 2700])) == 203


def test_a_stream_of_single_rows_skips_typos_and_codes_but_learns_a_run():
    X, y = line()
    model = BPRegressor(loss="poisson").fit(X, y)
    before = model.predict(X)
    for wrong in [-9999, 32767, 32767, 9999999, 5400]:
        with pytest.warns(PlainpropNotice, match='Left out "y"'):
            model.partial_fit(X[:1], [wrong])
    assert np.array_equal(model.predict(X), before)
    assert model.partial_fit(X[1:2], [5100]).model_.metadata.n_updates == 1


@pytest.mark.parametrize(("far", "has_codes"), [(-5, False), (-99, True)])
def test_a_few_uneven_settings_are_no_codes(far, has_codes):
    X = np.resize([far, -2.4, -2.3, -2.3, -2.2, 0], (60, 1))
    dataset = make_dataset(X, np.arange(60.0), "regression", Options())
    assert bool(dataset.schema.columns[0].core) == has_codes
