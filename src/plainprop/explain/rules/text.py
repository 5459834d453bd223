"""Conditions, rules and their scores in words. The terminal and the report share them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from rich.cells import set_cell_size

from plainprop.arrays import Floats
from plainprop.data.schema import UNKNOWN, Column, Schema
from plainprop.explain.rules.rule_list import Condition, Derivation, Interval, LevelSet
from plainprop.explain.rules.scores import BandScore, ScoredRules, TruthScore
from plainprop.formatting import (
    counted,
    digits_to_tell_apart,
    escape_controls,
    format_date,
    format_exact,
    format_number,
    format_percent,
    round_significant,
)
from plainprop.translation import N_, gettext, pgettext

_LOW_FIDELITY = 0.9
_LOW_R2 = 0.8
_LOW_CLASS_FIDELITY = 0.8
_FEW_ROWS = 30
_MAX_SECTION_LINES = 40
_MOST_LEVELS = 32
_LEVELS_OF_A_LONG_SET = 8


@dataclass(frozen=True)
class Section:
    """A step of a method, shown after the rules."""

    title: str
    """Always in English, since it is a key in JSON."""
    lines: tuple[str, ...]


def value_text(value: float, schema: Schema, position: int) -> str:
    """Write one of a column's values as the user would."""
    column = schema.columns[position]
    if column.kind == "category":
        return _level_text(column.levels[int(value)])
    if column.kind == "date":
        return format_date(value)
    unit = next((form.unit for form in schema.formats if form.name == column.name), "")
    return f"{format_exact(value)} {escape_controls(unit)}".rstrip()


def _level_text(level: str) -> str:
    is_confusing = level != level.strip() or not level or any(c in level for c in ",{}")
    return escape_controls(f'"{level}"' if is_confusing else level)


def condition_text(condition: Condition, schema: Schema) -> str:
    """Write a condition. Missing values are mentioned only for a column that has them."""
    column = schema.columns[condition.column]
    name = escape_controls(column.name)
    if isinstance(condition, Interval):
        is_empty = condition.low >= condition.high
        test = _interval_text(condition, name, schema)
    else:
        is_empty = not condition.levels
        test = _level_set_text(condition, name, column)
    if is_empty:
        return gettext("{name} is missing", name=name)
    if not test and condition.or_missing:
        return gettext("{name} is anything", name=name)
    if not test:
        return gettext("{name} is not missing", name=name)
    if condition.or_missing and column.has_missing:
        return gettext("{test} (or missing)", test=test)
    return test


def _interval_text(interval: Interval, name: str, schema: Schema) -> str:
    column = schema.columns[interval.column]
    if column.kind == "number" and column.is_whole and (column.low, column.high) == (0, 1):
        is_off, is_on = interval.meets(np.array([0.0, 1.0]))
        if is_off != is_on:
            return f"{name} = {int(is_on)}"
    low, high = (
        value_text(bound, schema, interval.column) if np.isfinite(bound) else ""
        for bound in (interval.low, interval.high)
    )
    if not high:
        return f"{name} >= {low}" if low else ""
    return f"{low} <= {name} < {high}" if low else f"{name} < {high}"


def _level_set_text(condition: LevelSet, name: str, column: Column) -> str:
    inside, outside = condition.split_levels(column)
    # Unless unknown levels were met, either way of putting it is right, and the shorter is clearer.
    is_negated = (
        UNKNOWN in condition.levels if column.has_rare_levels else len(outside) < len(inside)
    )
    named = outside if is_negated else inside
    if not named:
        return ""
    shown = named if len(named) <= _MOST_LEVELS else named[:_LEVELS_OF_A_LONG_SET]
    levels = ", ".join(_level_text(column.levels[k]) for k in shown)
    if len(shown) < len(named):
        levels += " " + gettext("... and {n:,} more", n=len(named) - len(shown))
    if len(named) == 1 and is_negated:
        return gettext("{name} is not {level}", name=name, level=levels)
    if len(named) == 1:
        return f"{name} = {levels}"
    if is_negated:
        return gettext("{name} not in {{{levels}}}", name=name, levels=levels)
    return gettext("{name} in {{{levels}}}", name=name, levels=levels)


def _if_then(conditions: Iterable[str], conclusion: str) -> str:
    premise = pgettext("between conditions", " AND ").join(conditions)
    if not premise:
        return gettext("ALWAYS {conclusion}", conclusion=conclusion)
    return gettext("IF {premise} THEN {conclusion}", premise=premise, conclusion=conclusion)


def _labels_text(rules: ScoredRules, *positions: int) -> str:
    labels = [escape_controls(str(label)) for label in rules.labels]
    if rules.merges_classes:
        labels[0] = gettext("not {label}", label=labels[1])
    return ", ".join(labels[k] for k in positions)


def rules_text(rules: ScoredRules) -> str:
    """Write all that is printed of the rules."""
    width = len(str(len(rules)))
    listing = []
    for names, positions in group_rules(rules):
        if names:
            listing.append(names)
        for k in positions:
            line = f"{k + 1:>{width}}. {rule_text(rules, k)}"
            if rules.kind == "points":
                listing.append(f"  {line}  ({score_text(rules, k)})")
            else:
                listing += [line, f"{'':>{width}}     {score_text(rules, k)}"]
    fidelity = "\n  ".join([fidelity_text(rules), *class_lines(rules)])
    table = [f"{set_cell_size(total, 14)}{chance}" for total, chance in chance_table(rules)]
    paragraphs = [[heading(rules)], listing, table, [fidelity], cautions(rules), footnotes(rules)]
    for section in describe_steps(rules):
        paragraphs.append([gettext(section.title), *(f"  {line}" for line in section.lines)])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def group_rules(rules: ScoredRules) -> list[tuple[str, list[int]]]:
    """Return the rules' positions under titles: none for a list, and for points their columns."""
    if rules.kind != "points":
        return [("", list(range(len(rules))))]

    def title(k: int) -> str:
        names = (rules.schema.names[part.column] for part in rules.rules[k].conditions)
        return escape_controls(", ".join(names))

    return [(names, list(run)) for names, run in groupby(range(len(rules) - 1), title)]


def heading(rules: ScoredRules) -> str:
    """Write what the rules are for, how many they are, and how to use them."""
    target = escape_controls(rules.target_name)
    message = N_(
        "Rules for {target}: {rules}, {conditions}. The first rule that fits a row decides it."
    )
    if rules.kind == "class":
        message = N_(
            "Rules for {target}: {rules}, {conditions}. Each holds by itself, in any order."
        )
    if rules.kind == "points":
        message = N_(
            "Points for {target}: {rules}, {conditions}. Start from {base}, and add the points of "
            "every rule that fits."
        )
    if rules.focus is not None and rules.kind != "bands":
        target += f" = {_labels_text(rules, rules.focus)}"
    text = gettext(
        message,
        target=target,
        rules=counted(len(rules) - (rules.kind == "points"), "rule"),
        conditions=counted(rules.n_conditions, "condition"),
        base=format_exact(rules.rules[-1].outcome),
    )
    if rules.edges is not None:
        text += gettext(" A total of 0 or more means {conclusion}.", conclusion=target)
    return text


def chance_table(rules: ScoredRules) -> list[tuple[str, str]]:
    """Write a header and a scorecard's probability by its total; nothing for other rules."""
    if rules.edges is None or rules.probabilities is None or rules.focus is None:
        return []
    totals = [f"< {rules.edges[0]:z.0f}", *(f">= {edge:z.0f}" for edge in rules.edges)]
    lines = zip(totals, map(format_percent, rules.probabilities[:, rules.focus]), strict=True)
    label = _labels_text(rules, rules.focus)
    return [(gettext("Total points"), gettext("Probability of {label}", label=label)), *lines]


def rule_text(rules: ScoredRules, position: int) -> str:
    """Write one rule."""
    rule, score = rules.rules[position], rules.scores[position]
    if rules.kind == "points":
        conclusion = ("+" if rule.outcome > 0 else "") + format_exact(rule.outcome)
    else:
        value = rule.outcome
        outcome = format_exact(value) if rules.is_numeric else _labels_text(rules, int(value))
        conclusion = f"{escape_controls(rules.target_name)} = {outcome}"
    if isinstance(score, BandScore) and rules.focus is not None:
        figures = {"label": _labels_text(rules, rules.focus), "rate": format_percent(score.rate)}
        conclusion += gettext(" (risk of {label}: {rate})", **figures)
    if position and not rule.conditions:
        return gettext("OTHERWISE {conclusion}", conclusion=conclusion)
    return _if_then((condition_text(part, rules.schema) for part in rule.conditions), conclusion)


def score_text(rules: ScoredRules, position: int) -> str:
    """Write how many rows one rule decides, and how well."""
    score = rules.scores[position]
    text = str(counted(score.rows, "row"))
    if isinstance(score, BandScore):
        text += gettext("; lift {lift}", lift=format_number(score.lift, 2))
        if score.true_rate is not None:
            text += gettext(", true rate {rate}", rate=format_percent(score.true_rate))
        return text
    if rules.is_numeric:
        phrases = (N_("; typically {figure} from the network"), N_(", {figure} from the truth"))
    else:
        phrases = (N_("; agrees with the network on {figure}"), N_(", with the truth on {figure}"))
    for phrase, value in zip(phrases, (score.model, score.truth), strict=True):
        if value is not None:
            rmse = format_exact(round_significant(value, 2))
            text += gettext(phrase, figure=rmse if rules.is_numeric else format_percent(value))
    return text


def fidelity_text(rules: ScoredRules) -> str:
    """Write the fidelity, the rows that it was measured on, and its baseline."""
    measured = rules.measured
    if measured.is_synthetic:
        message = N_("{n:,} made-up rows like the table's, which is too small to spare real ones")
        rows = gettext(message, n=measured.rows)
    else:
        rows = gettext("{rows} that shaped no rule", rows=counted(measured.rows, "row"))
    if rules.is_numeric:
        return gettext(
            "Fidelity: R2 {r2:.3f} against the network, on {rows}. A single value would reach 0.",
            r2=measured.overall,
            rows=rows,
        )
    text = gettext(
        "Fidelity: the rules agree with the network on {fidelity} of {rows}. "
        "Always answering {label} would agree on {baseline}.",
        fidelity=format_percent(measured.overall),
        rows=rows,
        label=_labels_text(rules, *(part.position for part in measured.classes if part.baseline)),
        baseline=format_percent(measured.baseline),
    )
    if measured.risk is not None:
        text += gettext(" Their risks follow the network's with R2 {r2:.3f}.", r2=measured.risk)
    return text


def class_lines(rules: ScoredRules) -> list[str]:
    """Write the fidelity for each class that the model predicts."""
    lines = []
    for part in rules.measured.classes:
        label = _labels_text(rules, part.position)
        if part.fidelity is None:
            lines.append(gettext("The network says {label} too rarely to measure", label=label))
            continue
        line = gettext(
            "Where the network says {label} ({rows}), the rules agree on {fidelity} and a bare "
            "default on {baseline}",
            label=label,
            rows=counted(part.rows, "row"),
            fidelity=format_percent(part.fidelity),
            baseline=format_percent(part.baseline),
        )
        lines.append(line)
    return lines


def cautions(rules: ScoredRules) -> list[str]:
    """Write what a reader must know before trusting the rules."""
    measured = rules.measured
    lines = []
    is_r2 = rules.is_numeric or measured.risk is not None
    if measured.figure < (_LOW_R2 if is_r2 else _LOW_FIDELITY):
        lines.append(gettext("Fidelity is low: the rules are only a rough sketch of the network."))
        if not rules.rival and rules.n_conditions >= 0.8 * rules.max_conditions:
            lines[-1] += gettext(" Allowing more conditions may help.")
    if rules.rival:
        method, rival = rules.rival
        own, other = (
            f"R2 {x:.3f}" if is_r2 else format_percent(x) for x in (measured.figure, rival)
        )
        message = N_('The method "{method}" would be more faithful: {other} against {own}.')
        lines.append(gettext(message, method=method, other=other, own=own))
    outcomes = {0, 1} if rules.kind == "points" else {rule.outcome for rule in rules.rules}
    absent = {c.position: c.rows for c in measured.classes if c.position not in outcomes}
    n_others = sum(absent.values())
    is_one_sided = rules.kind in ("class", "bands") and len(outcomes) == 1 and n_others < _FEW_ROWS
    if is_one_sided:
        message = N_("The network says {label} too rarely for a rule to say so.")
        lines.append(gettext(message, label=_labels_text(rules, 1 - int(min(outcomes)))))
        if not rules.merges_classes:
            lines[-1] += gettext(" Make it the positive class, with a lower threshold.")
    fidelities = {c.position: c.fidelity for c in measured.classes if c.fidelity is not None}
    if weak := [k for k in fidelities if k in outcomes and fidelities[k] < _LOW_CLASS_FIDELITY]:
        message = N_(
            "Fidelity is low for {labels}: the rules often say otherwise where the network says so."
        )
        lines.append(gettext(message, labels=_labels_text(rules, *weak)))
    if absent and not is_one_sided:
        message = N_(
            "No rule gives {labels}, which the network does predict: allow more conditions."
        )
        lines.append(gettext(message, labels=_labels_text(rules, *absent)))
    if measured.rows < _FEW_ROWS:
        count = counted(measured.rows, "row")
        lines.append(gettext("Fidelity rests on only {rows}, so it is a rough figure.", rows=count))
    return lines


def footnotes(rules: ScoredRules) -> list[str]:
    """Write the score against the target column, and what becomes of blanks and new levels."""
    with_missing, for_blank, for_new_level = [], [], []
    for k in sorted({part.column for rule in rules.rules for part in rule.conditions}):
        column = rules.schema.columns[k]
        if column.has_missing:
            with_missing.append(escape_controls(column.name))
        if not np.isfinite(column.typical):
            continue
        typical = f"{escape_controls(column.name)} = {value_text(column.typical, rules.schema, k)}"
        if not column.has_missing:
            for_blank.append(typical)
        if column.levels and not column.has_rare_levels:
            for_new_level.append(typical)
    lines = [_truth_text(rules, rules.truth)] if rules.truth else []
    if with_missing:
        message = N_('In {names}, a blank meets only the conditions that say "missing".')
        lines.append(gettext(message, names=", ".join(with_missing)))
    if for_blank:
        lines.append(gettext("A blank counts as: {values}.", values="; ".join(for_blank)))
    if for_new_level:
        lines.append(gettext("A new level counts as: {values}.", values="; ".join(for_new_level)))
    return lines


def _truth_text(rules: ScoredRules, truth: TruthScore) -> str:
    if rules.is_numeric:
        message = N_("R2 against the truth, on {rows}: rules {rules}, network {model}.")
        figures = {"rules": f"{truth.rules:.3f}", "model": f"{truth.model:.3f}"}
    else:
        message = N_("Accuracy against the truth, on {rows}: rules {rules}, network {model}.")
        figures = {"rules": format_percent(truth.rules), "model": format_percent(truth.model)}
    text = gettext(message, rows=counted(truth.rows, "row"), **figures)
    if truth.rules_auc is not None:
        aucs = {"rules": truth.rules_auc, "model": truth.model_auc}
        text += gettext(" AUC: rules {rules:.3f}, network {model:.3f}.", **aucs)
    if rules.overlap_kind == "training":
        text += gettext(
            " The network was trained on this table, so every figure against the truth is better "
            "than new rows would give."
        )
    elif rules.overlap_kind == "mixed":
        text += gettext(
            " The network was trained on part of this table, so every figure against the truth is "
            "better than new rows would give."
        )
    return text


def describe_steps(rules: ScoredRules) -> tuple[Section, ...]:
    """Write out NeuroRule's steps; nothing for the other methods."""
    if rules.method != "neurorule":
        return ()
    steps = rules.derivation
    if steps is None:
        line = gettext(
            "No link is left: on these rows, no input makes a difference that is worth a rule."
        )
        return (Section(N_("Pruned network"), (line,)),)
    centers = list(map(_center_texts, steps.centers))
    sections = {
        N_("Pruned network"): list(_network_lines(steps, rules.schema)),
        N_("Clusters of each hidden unit's output"): [
            f"h{unit + 1}: {', '.join(texts)}" for unit, texts in enumerate(centers)
        ],
        N_("Hidden to output"): list(_hidden_rule_lines(rules, steps, centers)),
        N_("Input to hidden"): [
            _if_then((condition_text(c, rules.schema) for c in premise), _unit_text(state, centers))
            for state in sorted(steps.input_rules, key=lambda state: state.column)
            for premise in steps.input_rules[state]
        ],
        N_("Merge"): list(_merge_lines(steps)),
    }
    return tuple(Section(title, _abridge(lines)) for title, lines in sections.items() if lines)


def _abridge(lines: Sequence[str]) -> tuple[str, ...]:
    n_more = len(lines) - _MAX_SECTION_LINES
    if n_more <= 1:
        return tuple(lines)
    return (*lines[:_MAX_SECTION_LINES], gettext("... and {n:,} more", n=n_more))


def _network_lines(steps: Derivation, schema: Schema) -> Iterator[str]:
    network = steps.network
    yield gettext(
        "{bits}, {units}, {links}. A [condition] is 1 if it is met, else 0.",
        bits=counted(network.sizes[0], "input bit"),
        units=counted(network.sizes[1], "hidden unit"),
        links=counted(network.n_links, "link"),
    )
    for unit, bias in enumerate(network.biases[0]):
        terms = "".join(
            f" {'-' if weight < 0 else '+'} {abs(weight):.2f} [{condition_text(bit, schema)}]"
            for weight, bit in zip(network.weights[0][:, unit], steps.bits, strict=True)
            if weight
        )
        yield f"h{unit + 1} = tanh({bias:.2f}{terms})"


def _hidden_rule_lines(
    rules: ScoredRules, steps: Derivation, centers: Sequence[list[str]]
) -> Iterator[str]:
    target = escape_controls(rules.target_name)
    digits = digits_to_tell_apart((rule.outcome for rule in steps.hidden_rules), 3, 15)
    for rule in steps.hidden_rules:
        if rules.is_numeric:
            value = format_number(rule.outcome, digits)
            conclusion = gettext("{target} is about {value}", target=target, value=value)
        else:
            conclusion = f"{target} = {_labels_text(rules, int(rule.outcome))}"
        yield _if_then((_unit_text(state, centers) for state in rule.conditions), conclusion)


def _merge_lines(steps: Derivation) -> Iterator[str]:
    rules = counted(steps.n_merged, "rule")
    yield gettext("The two sets merge into {rules}.", rules=rules)
    if steps.n_covered_whole:
        premises = counted(steps.n_covered_whole, "premise")
        yield gettext("Too large to multiply out, and so fitted whole: {count}.", count=premises)
    yield gettext("The list keeps the rules and conditions that matter most, and tunes thresholds.")


def _unit_text(state: Condition, centers: Sequence[list[str]]) -> str:
    """Write a condition on a hidden unit, in terms of the centers of its clusters."""
    name, texts = f"h{state.column + 1}", centers[state.column]
    run = np.flatnonzero(state.meets(np.arange(float(len(texts)))))
    low, high = texts[run[0]], texts[run[-1]]
    if low == high:
        return f"{name} = {low}"
    if low == texts[0]:
        return f"{name} <= {high}"
    return f"{name} >= {low}" if high == texts[-1] else f"{low} <= {name} <= {high}"


def _center_texts(centers: Floats) -> list[str]:
    """Write one unit's centers with two decimals, or as many more as it takes to be distinct."""
    for decimals in range(2, 17):
        texts = [f"{center:z.{decimals}f}" for center in centers]
        if len(set(texts)) == len(texts):
            break
    return texts
