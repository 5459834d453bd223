"""`plainprop predict`."""

from typing import Annotated

from plainprop.cli.flags import AS_FOUND, Data, Json, ModelFile, ReadFlags, result_flag
from plainprop.cli.outputs import check_output
from plainprop.cli.terminal import aside, show_json
from plainprop.errors import notify
from plainprop.text.formatting import counted


def predict(
    model: ModelFile,
    data: Data,
    /,
    *,
    output: Annotated[
        str | None, result_flag("A .csv, .tsv, .xlsx or .parquet file to write.", "--out", "-o")
    ] = None,
    coverage: Annotated[
        float | None,
        result_flag("Add bounds that hold this share of true numbers, such as 0.9.", metavar="X"),
    ] = None,
    reading: ReadFlags = AS_FOUND,
    json: Json = False,
) -> None:
    from plainprop.cli.large import is_large, predict_large
    from plainprop.cli.loading import read_rows
    from plainprop.cli.predictions import MARK, beside, own_columns, predictions
    from plainprop.ensemble.intervals import half_widths
    from plainprop.model_file import load_model
    from plainprop.tables.write import check_suffix, write_table

    check_output(output, model, data)
    if output is not None:
        check_suffix(output)
    loaded = load_model(model)
    widths = None if coverage is None else half_widths(loaded, coverage)
    if (output is not None or not json) and is_large(data, reading):
        written = predict_large(loaded, data, reading, widths, output)
        return _confirm(loaded.target.task, written, output, json)
    rows = read_rows(loaded, data, reading, "unused")
    added, input_warnings = predictions(loaded, rows, widths)
    is_marked = added[MARK].count() > 0
    if text := input_warnings.notice():
        notify(f'{text} See the column "{MARK}".' if is_marked else text)
    if not is_marked:
        added = added.drop(MARK)

    if json and output is None:
        found = {"task": loaded.target.task, "rows": added.height, "file": None}
        return show_json(found | {"predictions": added.to_dicts()})
    write_table(beside(own_columns(rows.table, output), added), output)
    _confirm(loaded.target.task, added.height, output, json)


def _confirm(task: str, rows: int, output: str | None, json: bool) -> None:
    if json:
        show_json({"task": task, "rows": rows, "file": output})
    elif output is not None:
        aside(f'Wrote {counted(rows, "row")} to "{output}".')
