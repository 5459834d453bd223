"""`plainprop export`."""

from typing import Annotated

from plainprop.cli.flags import Json, ModelFile, result_flag
from plainprop.cli.outputs import check_output
from plainprop.cli.terminal import aside, show_json


def export(
    model: ModelFile,
    /,
    *,
    output: Annotated[
        str, result_flag("A .py, .c, .xlsx, .onnx or .tex file to write.", "--out", "-o")
    ],
    json: Json = False,
) -> None:
    from plainprop.export.write import SUFFIXES, export_model
    from plainprop.model_file import load_model

    check_output(output, model, suffixes=SUFFIXES)
    loaded = load_model(model)
    export_model(loaded, output)
    if json:
        show_json({"task": loaded.target.task, "file": output, "columns": loaded.schema.names})
    else:
        aside(f'Wrote "{output}".')
