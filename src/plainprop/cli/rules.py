"""`plainprop rules`."""

import warnings
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from plainprop.cli.flags import AS_FOUND, Data, Json, ModelFile, ReadFlags, result_flag
from plainprop.cli.outputs import check_output
from plainprop.cli.terminal import aside, show, show_json
from plainprop.errors import notify
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    import polars as pl

    from plainprop.arrays import Floats
    from plainprop.cli.loading import Rows
    from plainprop.explain.rules.result import Rules
    from plainprop.model import Model
    from plainprop.tables.columns import ReadOptions


def rules(
    model: ModelFile,
    data: Data,
    /,
    *,
    max_conditions: Annotated[
        int, Parameter(help="The most conditions, over all rules together.", metavar="N")
    ] = 20,
    max_rules: Annotated[
        int | None, Parameter(help="The most rules, the default included.", metavar="N")
    ] = None,
    method: Annotated[
        Literal["list", "neurorule"],
        Parameter(help="list is the most faithful; neurorule shows the hidden units' part."),
    ] = "list",
    output: Annotated[
        str | None,
        Parameter(help="One of several targets, or one class against the rest.", metavar="NAME"),
    ] = None,
    language: Annotated[Literal["en", "zh"], Parameter(help="The language of the text.")] = "en",
    sql: Annotated[bool, result_flag("Print the rules as one SQL CASE expression.")] = False,
    out: Annotated[
        str | None, result_flag("Write each row, with the rule that decided it.", "--out", "-o")
    ] = None,
    reading: ReadFlags = AS_FOUND,
    json: Json = False,
) -> None:
    from plainprop.cli.predictions import beside
    from plainprop.explain.rules import text
    from plainprop.explain.rules.extract import rules_from_values
    from plainprop.model_file import load_model
    from plainprop.tables.write import check_suffix, write_table

    check_output(out, model, data)
    if out is not None:
        check_suffix(out)
    loaded = load_model(model)
    rows, y_true = _every_row(loaded, data, reading)
    found = rules_from_values(
        loaded, rows.values, y_true, max_conditions, method, output, max_rules
    )

    if json:
        show_json(_facts(found, language) | {"task": loaded.target.task, "file": out})
    elif sql:
        show(found.to_sql())
        aside(text.fidelity_text(found, language))
        for caution in text.cautions(found, language):
            notify(caution)
    else:
        show(text.rules_text(found, language))
    if out is not None:
        write_table(beside(rows.table.as_typed(), _decisions(found, loaded, rows, output)), out)
        aside(f'Wrote {counted(rows.table.frame.height, "row")} to "{out}".')


def _every_row(model: "Model", data: str, reading: "ReadOptions") -> tuple["Rows", "Floats | None"]:
    """Rules need no targets, so a row without one stays in, and its truth is NaN."""
    import numpy as np

    from plainprop.cli.loading import read_rows, rows_of

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Left out .* with a blank target")
        answered = read_rows(model, data, reading, "optional")
    if answered.y_true is None:
        return answered, None
    rows = rows_of(answered.needs, answered.table, "unused")
    y_true = np.full((rows.table.frame.height, answered.y_true.shape[1]), np.nan)
    y_true[answered.used] = answered.y_true
    return rows, y_true[rows.used]


def _decisions(found: "Rules", model: "Model", rows: "Rows", output: str | None) -> "pl.DataFrame":
    """A line for each of the file's rows; blank for one with the wrong number of cells."""
    import numpy as np
    import polars as pl

    from plainprop.explain.rules.teacher import teacher_for
    from plainprop.explain.rules.text import rule_text

    def labelled(outcomes: "Floats") -> pl.Series:
        if found.is_numeric:
            return pl.Series(outcomes)
        return pl.Series(found.labels.tolist(), strict=False).gather(outcomes.astype(np.int64))

    deciding = found.apply(rows.X) - 1
    taught = teacher_for(model, output).outcomes(rows.values)
    texts = pl.Series([rule_text(found, k) for k in range(len(found))])
    outcomes = np.array([rule.outcome for rule in found.rules])
    decided = pl.DataFrame({
        "rule": deciding + 1,
        "rule_text": texts.gather(deciding),
        f"by_rule_{found.target_name}": labelled(outcomes[deciding]),
        f"predicted_{found.target_name}": labelled(taught),
    })  # fmt: skip
    places = pl.Series([None] * rows.table.frame.height, dtype=pl.Int64)
    return decided.select(pl.all().gather(places.scatter(rows.used, np.arange(len(rows.used)))))


def _facts(found: "Rules", language: str) -> dict[str, Any]:
    from plainprop.explain.rules import text
    from plainprop.explain.rules.wording import condition_text

    listed = [
        {
            "rule": k + 1,
            "conditions": [
                condition_text(part, found.schema, language) for part in rule.conditions
            ],
            "outcome": found.outcomes[k],
            **asdict(found.scores[k]),
        }
        for k, rule in enumerate(found.rules)
    ]
    measured = found.measured
    return {
        "target": found.target_name,
        "method": found.method,
        "rows": sum(score.rows for score in found.scores),
        "n_conditions": found.n_conditions,
        "fidelity": found.fidelity,
        "baseline": measured.baseline,
        "fidelity_rows": measured.rows,
        "fidelity_rows_are_synthetic": measured.is_synthetic,
        "classes": {
            str(found.labels[part.position]): {
                "rows": part.rows, "fidelity": part.fidelity, "baseline": part.baseline
            }
            for part in measured.classes
        },
        "truth": found.truth and asdict(found.truth),
        "rules": listed,
        "cautions": text.cautions(found, language),
        "sections": {section.title: section.lines for section in found.sections},
        "sql": found.to_sql(),
    }  # fmt: skip
