"""What the terminal and the report both say of a model and its table, in the current language.

All is plain text. This module loads nothing heavy, since `--help` imports it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from plainprop.formatting import counted, format_number, format_percent, quoted
from plainprop.options import estimated_quantile
from plainprop.translation import N_, gettext, pgettext

if TYPE_CHECKING:
    from plainprop.forecast.forecaster import Forecaster
    from plainprop.metrics import Evaluation
    from plainprop.model import Model
    from plainprop.tables.table import Layout
    from plainprop.tuning.comparison import Comparison

STOP_REASONS = {
    "max_epochs": N_("the planned epochs were done"),
    "max_seconds": N_("the time limit was reached"),
    "interrupted": N_("it was interrupted"),
    "patience": N_("the loss had stopped improving"),
    "target_loss": N_("the loss had reached its target"),
    "target_error_rate": N_("the error rate had reached its target"),
    "min_weight_change": N_("the weights had stopped changing"),
    "converged": N_("no step lowered the loss any further"),
}
FORECAST_METHODS = {
    "forecast": N_("forecast"),
    "network": N_("networks alone"),
    "smoother": N_("smoother alone"),
    "last_season": N_("last season"),
    "last_value": N_("last value"),
}
_KINDS = {"quadratic": N_("a quadratic surface"), "linear": N_("a linear model")}
_TITLES = {"hidden": N_("hidden units"), "epochs": N_("epochs"), "reached": N_("reached")}
_SEPARATORS = {
    ",": N_("commas"),
    ";": N_("semicolons"),
    "\t": N_("tabs"),
    "space": N_("spaces"),
    "tabs": N_("runs of tabs"),
}


def join_items(items: Iterable[str], most: int = 8) -> str:
    """Write phrases as "a, b and c", or "a, b and 5 more". For names, there is `quoted`."""
    items = list(items)
    comma = pgettext("between items", ", ")
    if len(items) > most:
        first = comma.join(items[:most])
        return pgettext("list", "{first} and {n} more", first=first, n=len(items) - most)
    if len(items) < 2:
        return "".join(items)
    return pgettext("list", "{first} and {last}", first=comma.join(items[:-1]), last=items[-1])


def describe_kind(kind: str) -> str:
    """Return the word for a kind of column."""
    return {
        "number": pgettext("column kind", "number"),
        "category": pgettext("column kind", "category"),
        "date": pgettext("column kind", "date"),
        "identifier": pgettext("column kind", "identifier"),
        "empty": pgettext("column kind", "empty"),
    }[kind]


def describe_layout(layout: Layout) -> list[str]:
    """Return what was decided about a file as a whole: nothing, for a table in memory."""
    facts = []
    if layout.sheet:
        facts.append(gettext('sheet "{sheet}"', sheet=layout.sheet))
    if layout.encoding:
        facts.append(layout.encoding)
    if mark := layout.separator:
        facts.append(gettext(_SEPARATORS.get(mark, N_('parted by "{mark}"')), mark=mark))
    if rows := layout.header_rows:
        text = N_("header in row {at}") if len(rows) == 1 else N_("header in rows {at}")
        facts.append(gettext(text, at=join_items(map(str, rows))))
    elif rows is not None:
        facts.append(gettext("no header"))
    return facts


def count_training_rows(model: Model) -> int:
    """Return the rows that were learned from. A split's validation rows were only seen."""
    if (evaluation := model.metadata.evaluation) and evaluation.parts:
        return evaluation.parts["training"].rows
    return sum(table.rows for table in model.fingerprints)


def network_shapes(model: Model) -> list[str]:
    """Return each network's layer sizes, such as "30-64-64-1", with only its own inputs."""
    return ["-".join(map(str, (len(m.inputs), *m.network.sizes[1:]))) for m in model.members]


def describe_networks(model: Model) -> str:
    """Return a phrase such as "6 networks of up to 30-64-64-1 and a linear model"."""
    kinds = [member.config.kind for member in model.members]
    sized = zip(model.networks, network_shapes(model), kinds, strict=True)
    shapes = [(network.n_links, shape) for network, shape, kind in sized if kind == "network"]
    if set(kinds) == {"linear"}:
        return gettext("a linear model ({shape}, no hidden layer)", shape=network_shapes(model)[0])
    parts = [gettext(_KINDS[kind]) for kind in _KINDS if kind in kinds]
    if shapes:
        text = N_("one {shape} network")
        if len(shapes) > 1:
            are_alike = len({shape for _, shape in shapes}) == 1
            text = (
                N_("{n} networks of {shape}") if are_alike else N_("{n} networks of up to {shape}")
            )
        parts.insert(0, gettext(text, n=len(shapes), shape=max(shapes)[1]))
    return join_items(parts)


def describe_choices(model: Model) -> list[str]:
    """Return a sentence for each way in which the model suits the kind of its data."""
    names, encoder = model.schema.names, model.encoder
    signs, looked_up = encoder.input_units["sign"], encoder.features["n_levels"] > 0
    columns = {
        N_("{columns}: an amount, which is never predicted below 0."): [
            model.target.names[k] for k in model.coding.amounts
        ],
        N_("{columns}: each level's effect is looked up, and shrunk where its rows are few."): [
            names[k] for k in encoder.features["column"][looked_up]
        ],
        N_("{columns}: values far beyond the others are taken as codes, and left out of curves."): [
            column.name for column in model.schema.columns if column.core
        ],
        N_("{columns}: the answer can only rise with it."): [
            names[k] for k in encoder.unit_columns[signs > 0]
        ],
        N_("{columns}: the answer can only fall with it."): [
            names[k] for k in encoder.unit_columns[signs < 0]
        ],
    }
    sentences = [
        gettext(t, columns=quoted(dict.fromkeys(own))) for t, own in columns.items() if own
    ]
    if quantile := estimated_quantile(model.options):
        text = N_("It estimates the {quantile:g} quantile, and the verdict goes by that loss.")
        sentences.append(gettext(text, quantile=quantile))
    share = sum(m.ensemble_weight for m in model.members if m.config.loss == "poisson")
    if share and not (model.options.loss or model.options.output):
        text = N_("Held-out rows gave {share:.0%} of the weight to a log link with Poisson loss.")
        sentences.append(gettext(text, share=share))
    return sentences


def describe_stop(model: Model, names_network: bool = False) -> str:
    """Return a sentence on when and why training stopped. An unknown reason is shown as it is."""
    reason = model.stop_reason
    if reason == "solved":
        return gettext("Its weights were solved outright.")
    why = gettext(STOP_REASONS[reason]) if reason in STOP_REASONS else reason
    epochs = counted(model.n_epochs, "epoch")
    if names_network:
        return gettext("The first network stopped after {epochs}: {why}.", epochs=epochs, why=why)
    return gettext("Stopped after {epochs}: {why}.", epochs=epochs, why=why)


def describe_ranking(evaluation: Evaluation) -> list[str]:
    """Return the sentences that put AUC in accuracy's place, where the verdict goes by it."""
    auc = evaluation.scores.auc
    if evaluation.verdict.metric != "auc" or auc is None:
        return []
    if not evaluation.rare_class:
        return [gettext("The comparison is by AUC, which no threshold or class weight sways.")]
    name, n_rows, rare = evaluation.rare_class
    sentence = gettext(
        "For finding them, AUC is {auc:.3f} (chance 0.5) and average precision {precision:.3f} "
        "(chance {rate:.3f}).",
        rate=n_rows / evaluation.rows,
        auc=auc,
        precision=rare.average_precision,
    )
    rarity = N_('Only {n:,} of {rows:,} rows are "{name}", so accuracy says little.')
    return [gettext(rarity, n=n_rows, rows=evaluation.rows, name=name), sentence]


def describe_later_changes(model: Model) -> list[str]:
    """Return a sentence for each thing that was done to a model after training."""
    from plainprop.metrics import METRICS  # loads NumPy

    sentences = []
    if pruning := model.metadata.pruning:
        cut = N_("Pruning cut the model from {before:,} links to {after:,}.")
        sentences.append(gettext(cut, before=pruning.links_before, after=model.n_links))
    if pruning and pruning.basis != "seen rows":
        metric = METRICS[pruning.metric]
        sentence = gettext(
            "On the {rows:,} held-out rows that chose this size, and so may flatter it a little, "
            "{metric} went from {before} to {after}.",
            rows=pruning.rows,
            metric=gettext(metric.title),
            before=metric.format(pruning.before),
            after=metric.format(pruning.after),
        )
        sentences.append(sentence)
    if model.metadata.n_updates:
        sentences.append(gettext("It has been updated with further rows since it was trained."))
    return sentences


def describe_comparison(comparison: Comparison) -> list[str]:
    """Return the sentences that say what was trained, what the figures are, and which is best."""
    table, options, best = comparison.table, comparison.options, comparison.best
    sentences = []
    if comparison.repeats:
        units, solvers = (join_items(comparison.values_of(n)) for n in ("activation", "solver"))
        text = N_("The networks have {units} units, and were trained by {solvers} from {starts}.")
        starts = counted(comparison.repeats, "start")
        sentences.append(gettext(text, units=units, solvers=solvers, starts=starts))
    text = N_("Scores are on unseen rows, in the same {folds} for all: mean ± standard deviation.")
    text = text if comparison.n_folds else N_("No rows can be spared, so all were learned.")
    sentences.append(gettext(text, folds=counted(comparison.n_folds, "fold")))
    if "reached" in table:
        goals = ("target_loss", "target_error_rate")
        named = (f"{n}={v:g}" for n in goals if (v := getattr(options, n)) is not None)
        text = N_("Epochs are the median of the runs that reached their target ({goal}).")
        sentences.append(gettext(text, goal=join_items(named) or join_items(comparison.varied)))
    if best and len(table) > 1:
        text = N_("The best is {name}. These figures chose it, so they flatter it a little.")
        sentences.append(gettext(text, name=name_candidate(best)))
    return sentences


def name_candidate(row: Mapping[str, Any]) -> str:
    """Return what a row of a comparison's table is called, such as "hidden=10 (8-10-1)"."""
    name, shape = row["candidate"], row.get("network")
    return gettext(name) if not shape else name if name == shape else f"{name} ({shape})"


def title_column(name: str) -> str:
    """Return the heading of a column of a comparison's table. An option keeps its own name."""
    from plainprop.metrics import METRICS  # loads NumPy

    if name.startswith("training_"):
        return gettext("training {metric}", metric=title_column(name.removeprefix("training_")))
    title = METRICS[name].title if name in METRICS else _TITLES.get(name)
    return gettext(title) if title else name.replace("rmse_", "RMSE ", 1)


def tabulate_comparison(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of a comparison. Only the leading score shows its spread."""
    from plainprop.metrics import METRICS

    table, lead = comparison.table, comparison.metrics[0]
    names = (*comparison.metrics[:5], *(f"training_{n}" for n in METRICS), "reached", "epochs")
    shown = [n for n in dict.fromkeys(names) if n == lead or comparison.values_of(n)]

    def cell(name: str, value: float | None) -> str:
        if name in _TITLES:
            return format_number(value, 1) if name == "epochs" else format_percent(value)
        metric = METRICS.get(name.removeprefix("training_"), METRICS["rmse"])
        return metric.format(value, like=min(comparison.values_of(name), default=None))

    lines = []
    for row in table.to_dicts():
        cells = [cell(name, row[name]) for name in shown]
        if (spread := row[f"{lead}_spread"]) is not None:
            cells[0] += f" ± {cell(lead, spread)}"
        lines.append([name_candidate(row), *cells])
    return ["", *map(title_column, shown)], lines


def describe_forecaster(own: Forecaster) -> list[str]:
    """Return sentences on a forecaster's times, season, lags, drivers and blend."""
    columns, lags, known = own.columns, own.lags, own.columns.known
    text = N_("{target}: {series} series, {horizon} steps ahead, by {time}.")
    time = quoted(columns.time) if columns.time else gettext("the order of the rows")
    sizes = {"series": f"{own.n_series:,}", "horizon": own.settings.horizon}
    sentences = [gettext(text, target=quoted([columns.target]), time=time, **sizes)]
    seasons = join_items(str(m) for m in lags.seasons if m > 1)
    text = N_("The season is {seasons} steps. The lags are the last {n} values and 3 seasons.")
    text = text if seasons else N_("There is no season. The lags are the last {n} values.")
    sentences.append(gettext(text, seasons=seasons, n=lags.recent))
    history = [name for name in columns.drivers.names if name not in known]
    drivers = {N_("Known ahead: {names}."): known, N_("History only: {names}."): history}
    sentences += [gettext(text, names=quoted(names)) for text, names in drivers.items() if names]
    text = N_("By the backtest, the networks have {share:.0%} of the weight beside the smoother.")
    sentences.append(gettext(text, share=own.blend.weight))
    text = N_("The backtest's {wanted:g}% intervals held {held:.0%} of the true values.")
    return [*sentences, gettext(text, wanted=100 * own.coverage[0], held=own.coverage[1])]


def tabulate_backtest(own: Forecaster) -> list[list[str]]:
    """Return a row for each method: its name, MASE, MAE, RMSE and MAPE."""
    rows = []
    for name, title in FORECAST_METHODS.items():
        scores = own.scores[name]
        errors = (format_number(error, 3) for error in (scores.mase, scores.mae, scores.rmse))
        rows.append([gettext(title), *errors, format_percent(scores.mape)])
    return rows


def judge_backtest(own: Forecaster) -> tuple[str, bool]:
    """Return a sentence on the forecast beside the best simple method, and whether it won."""
    errors = {name: (scores.mase or scores.mae) + 1e-12 for name, scores in own.scores.items()}
    best = min(("smoother", "last_season", "last_value"), key=errors.__getitem__)
    ratio = errors["forecast"] / errors[best]
    text = N_("The forecast had {ratio:.2f} times the error of the best simple method ({method}).")
    return gettext(text, ratio=ratio, method=gettext(FORECAST_METHODS[best])), ratio < 1
