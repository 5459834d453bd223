"""`plainprop sensitivity`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from plainprop.cli.flags import AS_FOUND, Data, Json, ModelFile, ReadFlags, result_flag
from plainprop.cli.outputs import check_output
from plainprop.errors import PlainpropError

Method = Literal[
    "permutation", "derivative", "sobol", "miv", "garson", "olden", "sweep", "ale", "shapley"
]


def sensitivity(
    model: ModelFile,
    data: Data,
    /,
    *,
    method: Annotated[
        Method | None,
        Parameter(help="How to measure: permutation unless set, or with --column, sweep."),
    ] = None,
    column: Annotated[
        str | None, Parameter(help="Show the answer as this column varies.", metavar="COLUMN")
    ] = None,
    row: Annotated[
        int | None,
        Parameter(help="Split the answer for this row of the file among the columns.", metavar="N"),
    ] = None,
    output: Annotated[
        str | None, Parameter(help="The class or target to explain.", metavar="NAME")
    ] = None,
    file: Annotated[
        str | None, result_flag("Also write the table: .csv, .xlsx or .parquet.", "--out", "-o")
    ] = None,
    reading: ReadFlags = AS_FOUND,
    json: Json = False,
) -> None:
    from plainprop.cli import sensitivity_sheet as sheets
    from plainprop.cli.loading import read_rows
    from plainprop.explain.curves import METHODS as CURVE_METHODS
    from plainprop.model_file import load_model
    from plainprop.tables.names import find_column
    from plainprop.tables.write import check_suffix, write_table

    method = method or ("shapley" if row is not None else "sweep" if column else "permutation")
    if column is not None and method not in CURVE_METHODS:
        raise PlainpropError(
            f"--column draws a curve by sweep, ale or derivative, but {method} covers all the "
            "columns at once. Leave one of the two out."
        )
    if row is not None and method != "shapley":
        raise PlainpropError(f"--row takes the method shapley, not {method}.")
    check_output(file, model, data)
    if file is not None:
        check_suffix(file)
    loaded = load_model(model)
    rows = read_rows(loaded, data, reading, "optional" if method == "permutation" else "unused")
    column = column and find_column(rows.table.frame.columns, column)
    if method == "shapley":
        sheet = sheets.shapley_sheet(loaded, rows, row, output, in_full=json or file is not None)
    elif column is not None or method in ("sweep", "ale"):
        sheet = sheets.curve_sheet(loaded, rows, column, method, output)
    else:
        sheet = sheets.ranking_sheet(loaded, rows, method, output)
    if file is not None:
        write_table(sheet.table, file)
    sheets.show_sheet(
        sheet, {"task": loaded.target.task, "rows": len(rows.used), "method": method}, json
    )
