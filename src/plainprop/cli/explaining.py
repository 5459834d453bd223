"""The commands that explain a model: rules, sensitivity and trace."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from plainprop.cli import flags
from plainprop.cli.console import (
    announce_compiling,
    print_json,
    print_status,
    print_table,
    print_text,
    print_verbatim,
)
from plainprop.cli.flags import flag, out_flag, result_flag, with_help
from plainprop.cli.views import print_written
from plainprop.errors import PlainpropError, notify
from plainprop.formatting import counted, format_number, shorten
from plainprop.translation import N_, gettext, pgettext, translate
from plainprop.workflows.parsing import read_network

if TYPE_CHECKING:
    from plainprop.explain.rules.extract import Rules
    from plainprop.explain.shapley import Reasons
    from plainprop.nn.network import Trace
    from plainprop.workflows.explanation import FileSensitivity
    from plainprop.workflows.inspection import TraceInput

_MOST_LINES = 25
_MOST_POINTS = 11
_BAR_WIDTH = 20
_MOST_TRACED_ROWS = 6
_MOST_TRACED_UNITS = 80

_RANKING_HEADINGS = {
    "permutation": N_(
        "Importance: the R2 against {against} that is lost when a column is shuffled."
    ),
    "derivative": N_(
        "Mean size of the slope of {output}, per unit of each column (for a category, per change "
        "of level). Only columns in the same unit can be compared."
    ),
    "sobol": N_(
        "Sobol indices: each column's share of the variance of the answers, in total and alone. "
        "The difference comes from interactions."
    ),
    "miv": N_("Mean impact value: the change in {output} as a column goes from 90% to 110%."),
    "garson": N_("Garson's importance for {output}, from the sizes of the weights alone."),
    "olden": N_("Olden's importance for {output}, from the products of the weights alone."),
}
_CURVE_HEADINGS = {
    "sweep": N_(
        'Mean of {output} with "{column}" at each value; 8 rows in 10 lie from low to high.'
    ),
    "ale": N_('Accumulated local effect of "{column}" on {output}, within two standard errors.'),
    "derivative": N_(
        'Slope of {output} per unit of "{column}"; 8 rows in 10 lie from low to high.'
    ),
}
_TABLE_COLUMNS = (
    *(N_("column"), N_("importance"), N_("spread"), N_("first_order"), N_("shapley"), N_("size")),
    *(N_("value"), N_("output"), N_("low"), N_("high")),
)
"""The names in the sensitivity tables, which are translated where they head a printed one."""

_RULES_METHOD = N_("An ordered list, a scorecard of points, or a list read from hidden units.")
_RULES_OUTPUT = N_("One of several targets, or the one class to give rules for.")
_METHOD = N_("How to measure: permutation unless set, or with --column, sweep.")
_COLUMN = N_("Show the answer as this column varies. Repeat for a surface.")
_ROW = N_("Split the answer for this row of the file among the columns.")
_TRACED_MODEL = N_("A model file or NETWORK.json; a book's example unless given.")
_TRACED_DATA = N_("For a model, a table; its first row unless --rows is given.")
_BATCH_SIZE = N_("1 updates after each row; all, the default, once.")

SensitivityMethod = Literal[
    "permutation", "derivative", "sobol", "miv", "garson", "olden", "sweep", "ale", "shapley"
]


@with_help(N_("Describe a model in IF-THEN rules."))
@announce_compiling()
def rules(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    max_conditions: Annotated[int, flag(N_("The most conditions, in all rules."), "N")] = 20,
    max_rules: Annotated[int | None, flag(N_("The most rules, with the default."), "N")] = None,
    method: Annotated[Literal["list", "points", "neurorule"], flag(_RULES_METHOD)] = "list",
    output: Annotated[str | None, flag(_RULES_OUTPUT, "NAME")] = None,
    sql: Annotated[bool, result_flag(N_("Print the rules as one SQL expression."))] = False,
    out: Annotated[str | None, out_flag(N_("Write each row, with its deciding rule."))] = None,
    typed: flags.ThresholdFlags = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    from plainprop.explain.rules.text import cautions, fidelity_text, rules_text
    from plainprop.workflows.explanation import rules_on_file

    how = (max_conditions, max_rules, method, output)
    result = rules_on_file(model, data, read_options, *how, out, flags.parse_options(typed))
    if json:
        facts = {"task": result.model.target.task, "rows": result.value.n_rows, "file": out}
        print_json(_rules_json(result.value) | facts)
    elif sql:
        print_verbatim(result.value.to_sql())
        print_status(fidelity_text(result.value))
        for caution in cautions(result.value):
            notify("{caution}", caution=caution)
    else:
        print_verbatim(rules_text(result.value))
    if out is not None:
        print_written(result.n_rows, out)


def _rules_json(rules: "Rules") -> dict[str, Any]:
    from plainprop.explain.rules.text import cautions, condition_text

    measured, on_targets = rules.measured, rules.truth
    return {
        "target": rules.target_name,
        "method": rules.method,
        "kind": rules.kind,
        "class": None if rules.focus is None else rules.labels[rules.focus],
        "probabilities": rules.probabilities,
        "edges": rules.edges,
        "more_faithful_method": rules.rival and rules.rival[0],
        "n_conditions": rules.n_conditions,
        "fidelity": rules.fidelity,
        "risk_fidelity": measured.risk,
        "baseline": measured.baseline,
        "fidelity_rows": measured.rows,
        "fidelity_rows_are_synthetic": measured.is_synthetic,
        "classes": {
            rules.labels[c.position]: {
                "rows": c.rows,
                "fidelity": c.fidelity,
                "baseline": c.baseline,
            }
            for c in measured.classes
        },
        "truth": on_targets and vars(on_targets),
        "rules": [
            {
                "rule": k + 1,
                "conditions": [condition_text(c, rules.schema) for c in rule.conditions],
                "outcome": rules.outcomes[k],
                **vars(rules.scores[k]),
            }
            for k, rule in enumerate(rules.rules)
        ],
        "cautions": cautions(rules),
        "sections": {section.title: section.lines for section in rules.sections},
        "sql": rules.to_sql(),
    }


@with_help(N_("Show which columns matter, and how."))
@announce_compiling()
def sensitivity(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    method: Annotated[SensitivityMethod | None, flag(_METHOD)] = None,
    column: Annotated[tuple[str, ...], flag(_COLUMN, "COLUMN")] = (),
    row: Annotated[int | None, flag(_ROW, "N")] = None,
    output: Annotated[str | None, flag(N_("The class or target to explain."), "NAME")] = None,
    log_odds: Annotated[bool, flag(N_("Give Shapley values as log-odds."))] = False,
    out: Annotated[str | None, out_flag(N_("A table, or for --column a .png or .svg."))] = None,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    from plainprop.workflows.explanation import sensitivity_on_file

    how = (method, column, row, output)
    result = sensitivity_on_file(model, data, read_options, *how, out, json, log_odds)
    facts: dict[str, Any] = {"task": result.model.target.task, "rows": result.n_rows}
    if json:
        if reasons := result.reasons:
            facts |= {"base_value": reasons.base_value, "prediction": reasons.prediction}
            facts["output_name"] = result.output_name
        rows = result.table.to_dicts()
        print_json(facts | {"method": result.method, result.kind: rows, "effects": result.effects})
        return
    if result.reasons:
        _print_row_shapley(result, result.reasons, row)
    elif result.kind == "shapley":
        _print_mean_shapley(result)
    elif result.kind == "surface":
        _print_surface(result)
    elif result.kind == "curve":
        _print_curves(result)
    else:
        _print_ranking(result)
    if result.effects:
        print_text("", gettext("Main effects, with the other columns held:"))
        print_text(*(f"  {sentence}" for sentence in result.effects))


def _print_bar_chart(names: list[str], lines: list[list[Any]], values: Sequence[float]) -> None:
    """Print the first lines of a table, each with a bar for its value."""
    largest = max(map(abs, values)) or 1.0
    with_bars = [
        [*line, ("#" if value > 0 else "-") * round(_BAR_WIDTH * abs(value) / largest)]
        for line, value in zip(lines[:_MOST_LINES], values, strict=False)
    ]
    print_table([*map(translate, names), ""], with_bars, "<" + ">" * (len(names) - 1) + "<")
    _print_left_off(len(lines))


def _print_left_off(n_lines: int) -> None:
    if n_lines > _MOST_LINES:
        text = N_("These are {shown} of {all:,}, by rank; -o writes all.")
        print_text(gettext(text, shown=_MOST_LINES, all=n_lines))


def _print_ranking(result: "FileSensitivity") -> None:
    against = N_("the truth") if result.is_against_targets else N_("the model's own answers")
    heading = _RANKING_HEADINGS[result.method]
    print_text(gettext(heading, output=result.output_name, against=gettext(against)))
    is_fraction = result.method in ("permutation", "sobol", "garson")
    lines = [
        [shorten(name), *(f"{x:z.3f}" if is_fraction else format_number(x, 3) for x in numbers)]
        for name, *numbers in result.table.iter_rows()
    ]
    _print_bar_chart(result.table.columns, lines, result.table["importance"].to_list())


def _print_curves(result: "FileSensitivity") -> None:
    for k, (column, curve) in enumerate(result.curves.items()):
        if k:
            print_text()
        heading = _CURVE_HEADINGS[result.method]
        print_text(gettext(heading, output=result.output_name, column=column))
        levels = result.model.schema.columns[result.model.schema.position(column)].levels
        if levels and len(curve) > _MOST_LINES:
            curve = curve.sort("output", descending=True)
        points = _thin(curve.rows(), _MOST_LINES if levels else _MOST_POINTS)
        lines = [[shorten(result.label(column, value)), *numbers] for value, *numbers in points]
        print_table(list(map(translate, curve.columns)), lines)
        _print_left_off(len(curve) if levels else 0)


def _print_surface(result: "FileSensitivity") -> None:
    surface = result.table
    down, across, _ = surface.columns
    text = N_('Mean of {output}, with "{down}" down and "{across}" across.')
    print_text(gettext(text, output=result.output_name, down=down, across=across))
    outputs = {(first, second): output for first, second, output in surface.iter_rows()}
    firsts = _thin(list(dict.fromkeys(surface[down])), _MOST_POINTS)
    seconds = _thin(list(dict.fromkeys(surface[across])), 6)
    lines = [
        [shorten(result.label(down, a), 16), *(outputs[a, b] for b in seconds)] for a in firsts
    ]
    print_table(["", *(shorten(result.label(across, b), 10) for b in seconds)], lines)


def _thin(items: list[Any], most: int) -> list[Any]:
    """Return at most so many evenly spaced items, the first and last among them."""
    return [
        items[k] for k in sorted({round(i * (len(items) - 1) / (most - 1)) for i in range(most)})
    ]


def _print_mean_shapley(result: "FileSensitivity") -> None:
    text = N_("Mean size of the Shapley values for {output}, over {rows}.")
    print_text(gettext(text, output=result.output_name, rows=counted(len(result.table), "row")))
    sizes = {values.name: abs(values.to_numpy()).mean() for values in result.table}
    names = sorted(sizes, key=lambda name: -sizes[name])
    lines = [[shorten(name), sizes[name]] for name in names]
    _print_bar_chart(["column", "size"], lines, [sizes[name] for name in names])


def _print_row_shapley(result: "FileSensitivity", reasons: "Reasons", row: int | None) -> None:
    text = N_(
        "For row {row}, {output} is {value}, and its mean, the base value, is {base}. "
        "The columns' Shapley values make up the difference."
    )
    value, base = format_number(reasons.prediction), format_number(reasons.base_value)
    print_text(gettext(text, row=row, output=result.output_name, value=value, base=base))
    lines = [[shorten(name), shorten(cell), f"{x:+.3g}"] for name, cell, x in result.table.rows()]
    _print_bar_chart(result.table.columns, lines, result.table["shapley"].to_list())


_signed = partial(flag, metavar="X", allow_leading_hyphen=True)


@with_help(N_("Print each number of a back-propagation step."))
def trace(
    model: Annotated[str | None, flag(_TRACED_MODEL)] = None,
    data: Annotated[str | None, flag(_TRACED_DATA)] = None,
    /,
    *,
    input: Annotated[tuple[str, ...], _signed(N_("A row, such as 1,0,1. Repeat for more."))] = (),
    target: Annotated[tuple[str, ...], _signed(N_("That row's wanted outputs."))] = (),
    learning_rate: Annotated[float | None, _signed(N_("Rate for the weights."))] = None,
    bias_learning_rate: Annotated[float | None, _signed(N_("Rate for the biases."))] = None,
    momentum: Annotated[float, _signed(N_("Fraction of the last increment to keep."))] = 0.0,
    batch_size: Annotated[Literal["1", "all"], flag(_BATCH_SIZE)] = "all",
    digits: Annotated[int, flag(N_("Decimals to show; 4 unless set."), "N")] = 4,
    full: Annotated[bool, flag(N_("Do not cut long sums and tables."))] = False,
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    json: flags.Json = False,
) -> None:
    from plainprop.workflows.inspection import EXAMPLE, EXAMPLE_SOURCE, parse_rows, trace_updates

    if not 1 <= digits <= 16:
        raise PlainpropError("{--digits} must be from 1 to 16, but it is {n}.", n=digits)
    if model is None:
        input = input or (str(EXAMPLE.inputs[0]),)
        given = parse_rows(EXAMPLE.network, input, target or (str(EXAMPLE.targets[0]),))
        if not json:
            print_text(gettext(EXAMPLE_SOURCE), "")
    elif model.lower().endswith(".json"):
        if data is not None:
            raise PlainpropError("A network takes {--input} and {--target}. A table needs a model.")
        given = parse_rows(read_network(model), input, target)
    else:
        from plainprop.workflows.explanation import encode_file_rows

        if data is None or input or target:
            raise PlainpropError("A model's rows come from a table: plainprop trace MODEL DATA.")
        with announce_compiling():
            given = encode_file_rows(model, data, read_options)
        if not json:
            _print_encoding(given)

    rates = {"learning_rate": learning_rate, "bias_learning_rate": bias_learning_rate}
    steps = trace_updates(given, batch_size == "1", momentum=momentum, **rates)
    if json:
        print_json({"steps": [_step_json(step) for step in steps]})
        return
    texts = [step.text(digits, full) for step in steps]
    if len(steps) > 1:
        heading = partial(gettext, N_("Update {k} of {n}. {text}"), n=len(steps))
        texts = [heading(k=k, text=text) for k, text in enumerate(texts, start=1)]
    print_verbatim("\n\n".join(texts))


def _print_encoding(given: "TraceInput") -> None:
    shown = range(min(len(given.inputs), _MOST_TRACED_ROWS))
    lines = []
    for unit in given.encodings:
        line = [unit.number, shorten(unit.cells.name), unit.rule]
        for row in shown:
            cell = gettext("blank") if unit.cells[row] is None else unit.cells[row]
            text = format_number(cell, 7) if isinstance(cell, float) else shorten(str(cell), 20)
            line.append(f"{text} -> {format_number(float(unit.values[row]))}")
        lines.append(line)
    n_inputs = given.network.sizes[0]
    if (n_more := n_inputs - _MOST_TRACED_UNITS) > 0:
        more = gettext("and {n:,} more", n=n_more)
        lines[_MOST_TRACED_UNITS:n_inputs] = [["...", more, "", *("" for _ in shown)]]
    print_text(gettext("How the rows are encoded (cell -> unit)"))
    header = [gettext("Unit"), pgettext("heading", "Column"), pgettext("encoding", "Rule")]
    print_table([*header, *(gettext("Row {n}", n=row + 1) for row in shown)], lines, "><<")
    print_text()


def _step_json(step: "Trace") -> dict[str, Any]:
    return {
        **vars(step.rule),
        "loss_function": step.rule.loss,
        **{key: getattr(step, key) for key in ("inputs", "targets", "net_inputs", "outputs")},
        "errors": step.errors,
        "loss": step.loss,
        "network": vars(step.network),
    }
