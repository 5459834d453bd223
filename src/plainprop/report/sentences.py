"""The report's phrases that take more than a template, in the current language.

All are plain text, for the page to escape. The `sensitivity` command prints some of them too.
"""

import math
from collections.abc import Iterable

import numpy as np

from plainprop.command_line import changed_fields, format_command
from plainprop.data.schema import Schema
from plainprop.explain.importance import CorrelatedPair
from plainprop.explain.partial_dependence import Effect
from plainprop.explain.rules.text import value_text
from plainprop.formatting import counted, format_number, format_percent, quoted, round_significant
from plainprop.metrics import BASELINE_WORDS, METRICS, Evaluation, PlotData, Scores
from plainprop.model import Model
from plainprop.nn.network import Network
from plainprop.report.phrases import join_items
from plainprop.training.job import TrainConfig
from plainprop.translation import N_, gettext

_EFFECTS = {
    "none": N_("{column} has no effect on {output}."),
    "slight": N_("On average {column} hardly moves {output}."),
    "percent": N_("Raising {column} by 10% raises {output} by {change} on average."),
    "step": N_("Raising {column} by {at[0]} raises {output} by {change} on average."),
    "mixed": N_(
        "Raising {column} by {at[0]} raises {output} in some rows and lowers it in others, "
        "typically by {change}."
    ),
    "peak": N_(
        "On average {output} peaks where {column} is near {at[0]}, and is up to {change} lower "
        "elsewhere."
    ),
    "trough": N_(
        "On average {output} is lowest where {column} is near {at[0]}, and up to {change} higher "
        "elsewhere."
    ),
    "levels": N_(
        "Changing {column} from {at[1]} to {at[0]} raises {output} by {change} on average."
    ),
    "period": N_(
        "On average {output} is {change} higher where {column} is {at[0]} than where it is {at[1]}."
    ),
}
_NEGATIVE_EFFECTS = _EFFECTS | {
    "percent": N_("Raising {column} by 10% lowers {output} by {change} on average."),
    "step": N_("Raising {column} by {at[0]} lowers {output} by {change} on average."),
}
_SETTINGS = {
    "max_epochs": N_("at most {value} epochs"),
    "patience": N_("a patience of {value} epochs"),
    "momentum": N_("a momentum of {value}"),
    "schedule": N_("a {value} schedule of the learning rate"),
    "weight_decay": N_("a weight decay of {value}"),
    "decoupled_decay": N_("a decoupled weight decay of {value}"),
    "penalty": N_("an L2 penalty of {value}"),
    "dropout": N_("a dropout of {value}"),
    "label_smoothing": N_("label smoothing of {value}"),
    "averaging": N_("weights averaged over {value} of the steps"),
    "restarts": N_("the best of {value} starts"),
    "target_loss": N_("a target loss of {value}"),
    "target_error_rate": N_("a target error rate of {value}"),
    "min_weight_change": N_("a least weight change of {value}"),
}


def cell_text(value: float, schema: Schema, k: int, digits: int = 3) -> str:
    """Write one of column k's values, to `digits` digits of the column's range."""
    column = schema.columns[k]
    span = column.high - column.low
    if column.kind == "date" and span > 10:
        value = math.floor(value)
    elif column.kind == "number" and span:
        # Amounts that run over many powers of ten keep some digits at their small end.
        if column.low >= 0 and value < min(span / 100, 10):
            value = round_significant(value, digits - 1)
        else:
            value = round(value, max(digits - 1 - math.floor(math.log10(span)), 0))
    return value_text(value, schema, k)


def output_name(model: Model, output: int) -> str:
    """Name an output: '"strength"', or 'the probability of "yes"'."""
    target = model.target
    if not target.classes:
        return str(quoted([target.names[output]]))
    if not target.is_multilabel:
        return gettext("the probability of {label}", label=quoted([target.output_names[output]]))
    name, label = target.names[output], target.classes[output][target.positives[output]]
    text = N_("the probability that {target} is {label}")
    return gettext(text, target=quoted([name]), label=quoted([label]))


def effect_sentence(model: Model, effect: Effect, output: int) -> str:
    """Say in a sentence how a column moves an output."""
    schema, column = model.schema, effect.column
    size = abs(effect.change)
    if model.target.classes:
        change = gettext("{points} percentage points", points=format_number(100 * size, 2))
    else:
        change = format_number(size, 2 if size < 10 else 3)
    if column.kind == "category":
        places = [str(quoted([column.levels[int(value)]])) for value in effect.at]
    else:
        places = [cell_text(value, schema, schema.position(column.name)) for value in effect.at]
    messages = _EFFECTS if effect.change > 0 else _NEGATIVE_EFFECTS
    return gettext(
        messages[effect.kind],
        column=quoted([column.name]),
        output=output_name(model, output),
        change=change,
        at=places,
    )


def list_baseline_scores(evaluation: Evaluation, metric: str, target: str | None = None) -> str:
    """List each baseline with its score, on one target or on all."""
    clauses = []
    for name, scores in evaluation.baselines.items():
        score = METRICS[metric].format(getattr(scores.targets.get(target or "", scores), metric))
        baseline = gettext(BASELINE_WORDS[name])
        clauses.append(gettext("{score} for the {baseline}", baseline=baseline, score=score))
    return join_items(clauses)


def list_missed_classes(scores: Scores) -> str:
    """List the classes with a recall below a half, which a high accuracy can hide."""
    missed = [
        gettext("{recall} of {label}", recall=format_percent(recall), label=quoted([label]))
        for label, recall in scores.recall.items()
        if recall is not None and recall < 0.5
    ]
    return join_items(missed, 3)


def tabulate_classes(evaluation: Evaluation) -> list[tuple[str, list[str]]]:
    """Return each scored class with its rows, recall and precision, the lowest recall first."""
    data, recalls = evaluation.plot_data[0], evaluation.scores.recall
    confusion = np.array(data.confusion)
    rows = []
    for k, label in enumerate(data.classes):
        n_actual, n_predicted = confusion[k].sum(), confusion[:, k].sum()
        precision = format_percent(confusion[k, k] / n_predicted if n_predicted else None)
        if n_actual:
            rows.append((label, [f"{n_actual:,}", format_percent(recalls[label]), precision]))
    return sorted(rows, key=lambda row: recalls[row[0]] or 0.0)


def list_commonest_mistakes(data: PlotData) -> str:
    """List the three largest counts off the confusion matrix's diagonal."""
    mistakes = np.array(data.confusion)
    np.fill_diagonal(mistakes, 0)
    largest = np.argsort(-mistakes, axis=None, kind="stable")[:3]
    return join_items(
        gettext(
            "{actual} taken for {predicted} ({rows})",
            actual=quoted([data.classes[row]]),
            predicted=quoted([data.classes[column]]),
            rows=counted(mistakes[row, column], "row"),
        )
        for row, column in zip(*np.unravel_index(largest, mistakes.shape), strict=True)
        if mistakes[row, column]
    )


def list_correlated(pairs: Iterable[CorrelatedPair]) -> str:
    """List the first pairs of columns, each with its correlation."""
    pair = N_("{first} with {second} ({size:.2f})")
    items = [gettext(pair, first=quoted([a]), second=quoted([b]), size=r) for a, b, r in pairs]
    return join_items(items, 3)


def list_settings(config: TrainConfig) -> str:
    """List those of the `_SETTINGS` that were in use, each with its value."""
    values = vars(config) | {"schedule": config.schedule != "constant" and config.schedule}
    if config.solver not in ("adam", "gd"):
        values["momentum"] = 0
    if config.bayesian:  # it sets the penalty itself
        values["penalty"] = 0
    values["restarts"] = config.restarts > 1 and config.restarts
    settings = [
        gettext(text, value=value if isinstance(value, str) else format_number(value, 3))
        for name, text in _SETTINGS.items()
        if (value := values[name]) and config.solver != "ridge"
    ]
    return join_items(settings, len(settings))


def list_commands(model: Model) -> list[str]:
    """Return the commands that made the model or, if it was fitted in Python, the calls."""
    command = model.metadata.command
    lines = [format_command(command) if command else f"model = {_format_fit_call(model)}"]
    if pruning := model.metadata.pruning:
        if command:
            lines.append(f"plainprop prune MODEL DATA -o PRUNED --tolerance {pruning.tolerance}")
        else:
            lines.append(f"model = model.prune(X, y, tolerance={pruning.tolerance})")
    return lines


def _format_fit_call(model: Model) -> str:
    settings = ", ".join(
        f"{name}={'start' if isinstance(value, Network) else repr(value)}"
        for name, value in changed_fields(model.options).items()
    )
    estimator = f"{'BPClassifier' if model.target.classes else 'BPRegressor'}({settings})"
    rows = model.metadata.rows
    extras = {"sample_weight=weights": rows.weighted, "groups=groups": rows.grouped}
    extras["ordered=True"] = rows.ordered
    arguments = ", ".join(["X, y", *(text for text, is_given in extras.items() if is_given)])
    if model.metadata.search:
        return f"search({estimator}, {arguments}).best"
    return f"{estimator}.fit({arguments})"
