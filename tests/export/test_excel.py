import subprocess

import pytest

from plainprop.export import export_model
from plainprop.translation import use_language

openpyxl = pytest.importorskip("openpyxl", reason="needs openpyxl")

# Rows after the case's own, as changes to its first row.
MISTAKES = [
    {"=1+1": "23..5"},
    {"when": "soon"},
    {"=1+1": 1.8e9, "[bold]": "AA"},
    {"=1+1": " 1700000025 "},
]


def type_rows(path, rows):
    book = openpyxl.load_workbook(path)
    sheet = book["Predict"]
    places = {cell.value: cell.column for cell in reversed(sheet[1])}
    for at, row in enumerate(rows, 2):
        for name, value in row.items():
            cell = sheet.cell(at, places[name])
            cell.value = value
            if isinstance(value, str):
                cell.data_type = "s"
    sheet.delete_rows(len(rows) + 3, sheet.max_row)
    book.save(path)


@pytest.fixture(scope="module")
def calculated(cases, program, tmp_path_factory):
    """Each case's sheet Predict as LibreOffice works it out, by column. It starts only once."""
    soffice, folder = program("soffice"), tmp_path_factory.mktemp("workbooks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plainprop.export.excel._MOST_ROWS", 25)
        for name, case in cases.items():
            export_model(case.model, folder / f"{name}.xlsx")
            rows = case.rows.to_dicts()
            extra = [rows[0] | mistake for mistake in MISTAKES if name == "one number"]
            type_rows(folder / f"{name}.xlsx", rows + extra)
    export_model(cases["two classes"].model, folder / "untouched.xlsx")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    converting = [
        soffice,
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        folder / "out",
    ]
    subprocess.run([*converting, *folder.glob("*.xlsx")], check=True, timeout=240)
    sheets = {}
    for path in (folder / "out").iterdir():
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        columns = list(zip(*book["Predict"].values, strict=False))
        sheets[path.stem] = {column[0]: column[1:] for column in reversed(columns)}
        book.close()
    return sheets


def rows_of(sheet, headings, count):
    return list(zip(*(sheet[heading][:count] for heading in headings), strict=True))


def test_libreoffice_matches_predict(case, name, calculated):
    target, sheet, count = case.model.target, calculated[name], len(case.rows)
    predicted = rows_of(sheet, [f"predicted_{name}" for name in target.names], count)
    if not target.classes:
        case.check(predicted)
        return
    case.check(rows_of(sheet, [f"probability_{name}" for name in target.output_names], count))
    expected = case.model.predict(case.rows).reshape(count, -1).tolist()
    assert list(map(list, predicted)) == expected


def test_it_opens_with_an_example_and_empty_rows_show_nothing(cases, calculated):
    model, sheet = cases["two classes"].model, calculated["untouched"]
    example = {name: [sheet[name][0]] for name in model.schema.names}
    assert sheet["probability_*/ no"][0] == pytest.approx(model.predict_table(example)[0, 0], 1e-4)
    assert sheet["predicted_y"][0] == model.predict(example)[0]
    assert not any(sheet["predicted_y"][1:] + sheet["note"])


def test_the_note_names_odd_cells_and_a_faulty_one_gives_no_prediction(calculated):
    sheet = calculated["one number"]
    notes, predictions = sheet["note"], sheet["predicted_y */ 强度"]
    assert notes[6] == "[bold] has an unknown level"
    assert notes[8] == "[bold] is blank"
    assert notes[20:23] == (
        "=1+1 is not a number",
        "when is not a date",
        "=1+1 is far outside the training range",
    )
    assert [bool(number) for number in predictions[20:24]] == [False, False, True, True]


def test_awkward_text_stays_text(cases, tmp_path):
    case = cases["two classes"]
    export_model(case.model, tmp_path / "model.xlsx")
    book = openpyxl.load_workbook(tmp_path / "model.xlsx")
    cells = [cell for sheet in book for row in sheet for cell in row]
    texts = {cell.value for cell in cells if cell.data_type == "s"}
    assert {*case.rows.columns, *case.model.schema.columns[2].levels, '=是"'} <= texts
    assert not any(
        "1+1" in cell.value or "是" in cell.value for cell in cells if cell.data_type == "f"
    )


def test_the_guide_and_the_notes_are_translated_and_the_headings_are_not(cases, tmp_path):
    with use_language("zh"):
        export_model(cases["array"].model, tmp_path / "model.xlsx")
    book = openpyxl.load_workbook(tmp_path / "model.xlsx")
    assert "黄色单元格" in book["Guide"]["A2"].value
    assert "“#”不是数值" in [cell.value for row in book["Lists"] for cell in row]
    assert book["Predict"]["A1"].value == "predicted_y"
