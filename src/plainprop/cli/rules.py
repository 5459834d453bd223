"""The command `rules`."""

from typing import Any

import numpy as np
import polars as pl

from plainprop.arrays import Floats
from plainprop.cli import commands
from plainprop.cli.console import announce_compiling, print_json, print_status, print_verbatim
from plainprop.cli.flags import parse_options
from plainprop.cli.views import print_written
from plainprop.errors import notify
from plainprop.explain.rules import text
from plainprop.explain.rules.examples import Teacher, make_teacher
from plainprop.explain.rules.extract import Rules, name_rival, rules_from_values
from plainprop.explain.rules.rule_list import add_points
from plainprop.tables.read import read_file
from plainprop.tables.write import write_table
from plainprop.workflows.files import FileRows, InputSpec, load_with_threshold, select_rows
from plainprop.workflows.outputs import check_outputs
from plainprop.workflows.prediction import align_with_file, append_columns


@announce_compiling()
def rules(args: commands.Rules) -> None:
    """Print the rules for one output, and write each row with the rule that decides it."""
    check_outputs([args.model, args.data], args.out)
    model = load_with_threshold(args.model, parse_options(args.typed))
    spec = InputSpec.from_model(model)
    formats = spec.formats(with_targets=True)
    table = read_file(args.data, args.read_options, known=formats, every_row=bool(args.out))
    rows = select_rows(spec, table, with_targets=False)
    y_true = None
    if spec.has_targets(table):  # rules need no targets, so a row without them stays in, as NaN
        labeled = select_rows(spec, table, with_targets=True)
        y_true = np.full((len(rows.used), len(spec.target.names)), np.nan)
        y_true[np.isin(rows.used, labeled.used)] = labeled.y_true
    cells = table.as_typed()[rows.used]
    teacher, output = make_teacher(model, args.output, args.method), args.output
    if len(model.target.classes) != 1:  # name the choice, so that it is announced only once
        output = model.target.names[teacher.target]
    elif teacher.chosen_class is not None:
        output = model.target.output_names[teacher.chosen_class]

    def extract(method: str) -> Rules:
        how = (args.max_conditions, method, output, args.max_rules)
        return rules_from_values(model, rows.values, y_true, *how, cells)

    found = name_rival(extract(args.method), extract)
    if args.out:
        decisions = align_with_file(_decide_rows(found, teacher, rows), table, rows.used)
        write_table(append_columns(table, args.out, decisions), args.out)
    if args.json:
        print_json(_rules_json(found) | {"task": model.target.task, "file": args.out})
    elif args.sql:
        print_verbatim(found.to_sql())
        print_status(text.fidelity_text(found))
        for caution in text.cautions(found):
            notify("{caution}", caution=caution)
    else:
        print_verbatim(text.rules_text(found))
    if args.out:
        print_written(table.frame.height - len(table.not_data), args.out)


def _decide_rows(rules: Rules, teacher: Teacher, rows: FileRows) -> pl.DataFrame:
    """Return each row's rule or points and its outcome, beside the model's own prediction."""

    def as_column(outcomes: Floats) -> pl.Series:
        if rules.is_numeric:
            return pl.Series(outcomes)
        return pl.Series(rules.labels.tolist(), strict=False).gather(outcomes.astype(np.int64))

    applied = rules.apply(rows.X)
    if rules.kind == "points":
        fitting = [pl.when(pl.Series(fits)).then(k + 1) for k, fits in enumerate(applied.T)]
        blank = pl.repeat(None, len(applied))  # for a scorecard that is only a base
        numbers = pl.select(pl.concat_str(blank, *fitting, separator=" ", ignore_nulls=True))
        columns = {"rule": numbers.to_series(), "points": add_points(rules.rules, rows.values)}
    else:
        texts = pl.Series([text.rule_text(rules, k) for k in range(len(rules))])
        columns = {"rule": applied, "rule_text": texts.gather(applied - 1)}
    columns[f"by_rule_{rules.target_name}"] = as_column(rules.decide(rows.values))
    columns[f"predicted_{rules.target_name}"] = as_column(teacher.outcomes(rows.values))
    if rules.focus is not None and rules.kind != "class":
        columns["by_rule_probability"] = rules.chances(rows.values)[:, rules.focus]
    return pl.DataFrame(columns)


def _rules_json(rules: Rules) -> dict[str, Any]:
    measured = rules.measured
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
        "truth": rules.truth,
        "rules": [
            {
                "rule": k + 1,
                "conditions": [text.condition_text(c, rules.schema) for c in rule.conditions],
                "outcome": rules.outcomes[k],
                **vars(rules.scores[k]),
            }
            for k, rule in enumerate(rules.rules)
        ],
        "cautions": text.cautions(rules),
        "sections": {section.title: section.lines for section in rules.sections},
        "sql": rules.to_sql(),
        "rows": rules.n_rows,
    }
