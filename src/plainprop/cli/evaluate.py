"""`plainprop evaluate`."""

from typing import Annotated

from cyclopts import Parameter

from plainprop.cli.flags import AS_FOUND, Data, Json, ModelFile, ReadFlags
from plainprop.errors import notify


def evaluate(
    model: ModelFile,
    data: Data,
    /,
    *,
    target: Annotated[
        tuple[str, ...],
        Parameter(help="The column of answers, if training called it otherwise.", metavar="COLUMN"),
    ] = (),
    reading: ReadFlags = AS_FOUND,
    json: Json = False,
) -> None:
    from plainprop.cli.evaluation_sheet import show_table_evaluation
    from plainprop.cli.large import evaluate_large, is_large
    from plainprop.cli.loading import read_rows
    from plainprop.data.oddities import check_inputs
    from plainprop.evaluation.saved_model import evaluate_model
    from plainprop.model_file import load_model

    loaded = load_model(model)
    if is_large(data, reading):
        return show_table_evaluation(loaded, evaluate_large(loaded, data, reading, target), json)
    rows = read_rows(loaded, data, reading, renamed=target)
    if text := check_inputs(loaded.encoder, rows.values).notice():
        notify(text)
    show_table_evaluation(loaded, evaluate_model(loaded, rows.cases), json)
