import numpy as np
import polars as pl
import pytest
from scipy.io import savemat

from plainprop import PlainpropError, read_table
from plainprop.errors import OptionRef
from plainprop.tables.read import read_file
from plainprop.tables.table import ColumnFormat, ReadOptions

TABLE = np.random.default_rng(0).normal(size=(9, 4))


@pytest.fixture
def mat(tmp_path):
    def save(**variables):
        savemat(tmp_path / "data.mat", variables, do_compression=True)
        return tmp_path / "data.mat"

    return save


@pytest.mark.parametrize("matrix", [TABLE, TABLE.T])
def test_the_only_matrix_is_read_with_its_samples_either_way(mat, matrix):
    frame = read_table(mat(data=matrix, n=9, title="trial"))
    assert frame.columns == ["column_1", "column_2", "column_3", "column_4"]
    assert (frame.to_numpy() == TABLE).all()


def test_transpose_settles_the_way(mat):
    assert read_table(mat(a=TABLE), transpose=True).shape == (4, 9)
    assert read_table(mat(a=TABLE.T), transpose=False).shape == (4, 9)
    with pytest.raises(PlainpropError, match=r'"spectra" \(40 by 90\) could be rows or columns'):
        read_table(mat(spectra=np.ones((40, 90))))


@pytest.mark.parametrize("n_samples", [2, 3, 9])
@pytest.mark.parametrize("way", [np.asarray, np.transpose])
def test_variables_are_joined_so_that_their_samples_match(mat, notices, way, n_samples):
    table = TABLE[:n_samples]
    frame = read_table(mat(P=way(table[:, :3]), T=way(table[:, 3:])), variable=["P", "T"])
    assert (frame.to_numpy() == table).all()
    assert '"P" as columns 1 to 3' in notices()


def test_variables_may_lie_in_different_ways_but_must_match(mat):
    path = mat(s={"X": TABLE[:, :3]}, y=TABLE[:, 3:].T, z=np.ones((1, 5)))
    assert (read_table(path, variable=["s.X", "y"]).to_numpy() == TABLE).all()
    with pytest.raises(PlainpropError, match="same number of samples"):
        read_table(path, variable=["s.X", "z"])


def test_a_model_s_width_tells_the_way(mat):
    known = [ColumnFormat(f"column_{k}", "number", table_width=5) for k in (1, 2, 3, 4)]
    for rows in (TABLE[:1], TABLE[:2]):
        for matrix in (rows, rows.T):
            assert (read_file(mat(P=matrix), known=known).frame.to_numpy() == rows).all()
    with pytest.raises(PlainpropError, match="rows or columns"):
        read_file(mat(P=TABLE[:4]), known=known)
    turned = read_file(mat(P=TABLE[:4].T), ReadOptions(transpose=True), known=known)
    assert (turned.frame.to_numpy() == TABLE[:4]).all()


@pytest.mark.parametrize("wanted", [(), "c", "cube"])
def test_a_file_of_many_variables_asks_which(mat, wanted):
    with pytest.raises(PlainpropError, match=r'"b" \(9 by 4\), variable="a" \(1 by 9\)') as caught:
        read_table(mat(a=TABLE[:, 0], b=TABLE, cube=np.ones((2, 2, 2))), variable=wanted)
    assert caught.value.options == [OptionRef("variable", "b"), OptionRef("variable", "a")]


def test_text_whole_numbers_and_missing_values_keep_their_kinds(mat):
    raw = np.array([["温度", "kiln"], [1.5, "old"], [np.zeros((0, 0)), "new"], [2.0, ""]], object)
    assert read_table(mat(raw=raw)).to_dict(as_series=False) == {
        "温度": [1.5, None, 2.0],
        "kiln": ["old", "new", None],
    }
    path = mat(x=[[5.0, 0.5], [2, np.nan], [2, 1]], y=["ab", "c ", "ab"])
    assert read_table(path, variable="x").dtypes == [pl.Int64, pl.Float64]
    assert read_table(path, variable=["x", "y"]).row(1) == (2, None, "c")


def test_what_cannot_be_read_says_how_to_save_it(mat, saved):
    with pytest.raises(PlainpropError, match="save -v7"):
        read_table(saved(b"MATLAB 7.3 MAT-file, Platform: PCWIN64".ljust(600)))
    with pytest.raises(PlainpropError, match="writetable"):
        read_table(mat(z=TABLE * 1j))
    with pytest.raises(PlainpropError, match="damaged"):
        read_table(saved(mat(a=TABLE).read_bytes()[:200]))
    with pytest.raises(PlainpropError, match="does not apply to a text file"):
        read_table(saved("a,b\n1,2\n"), variable="a")
