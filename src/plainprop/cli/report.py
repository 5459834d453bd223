"""`plainprop report`."""

from typing import Annotated, Literal

from plainprop.cli.flags import AS_FOUND, Data, Json, ModelFile, ReadFlags, result_flag
from plainprop.cli.outputs import check_output
from plainprop.cli.terminal import aside, show_json


def report(
    model: ModelFile,
    data: Data,
    /,
    *,
    page: Annotated[str, result_flag("The .html file to write.", "--out", "-o")],
    language: Annotated[
        Literal["en", "zh"], result_flag("English or Chinese.", metavar="CODE")
    ] = "en",
    reading: ReadFlags = AS_FOUND,
    json: Json = False,
) -> None:
    from plainprop.cli.loading import read_rows
    from plainprop.model_file import load_model
    from plainprop.report.page import SUFFIXES, report_dataset

    check_output(page, model, data, suffixes=SUFFIXES)
    loaded = load_model(model)
    cases = read_rows(loaded, data, reading).cases
    report_dataset(loaded, page, cases, language)
    if json:
        show_json({"task": loaded.target.task, "rows": len(cases), "file": page})
    else:
        aside(f'Wrote the report to "{page}".')
