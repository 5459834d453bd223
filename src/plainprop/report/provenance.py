"""Where the model came from: how its table was read, how it was trained, and how to repeat it."""

import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from plainprop.data.roles import Roles
from plainprop.explain.rules.wording import plain
from plainprop.model import Member, Model
from plainprop.nn.network import Network
from plainprop.options import Options
from plainprop.report.summary import Summary
from plainprop.report.verdict import Grid, scheme_words
from plainprop.report.wording import BLANK, Words, cell_text, figure
from plainprop.tables.columns import ColumnFormat
from plainprop.tables.table import Layout

_MOST_COLUMNS = 60
_MOST_CANDIDATES = 12


def data_paragraph(summary: Summary, words: Words) -> str:
    model = summary.model
    target, roles = model.target, vars(model.metadata.roles or Roles())
    size = words(
        "data.size",
        rows=words.count("row", sum(mark.rows for mark in model.fingerprints)),
        columns=words.count("input", len(model.schema.columns)),
        targets=words.listed(map(words.name, target.names)),
    )
    sentences = [size, _layout(model, words)]
    if len(target.classes) == 1:
        labels = words.listed(map(words.name, target.output_names), 6)
        sentences.append(words("data.classes", n=len(target.classes[0]), labels=labels))
        if target.positives:
            label = words.name(target.output_names[target.positives[0]])
            sentences.append(
                words("data.threshold", label=label, threshold=figure(target.threshold))
            )
    sentences += [
        words(f"data.{role}", column=words.name(roles[role]))
        for role in ("group", "weight")
        if roles.get(role)
    ]
    if roles.get("ignore"):
        sentences.append(
            words("data.ignore", columns=words.listed(map(words.name, roles["ignore"])))
        )
    return words.paragraph(*sentences)


def _layout(model: Model, words: Words) -> str:
    layout = vars(model.metadata.layout or Layout())
    parts = [words("data.sheet", sheet=words.name(layout["sheet"]))] if layout.get("sheet") else []
    if layout.get("encoding"):
        parts.append(words("data.encoding", encoding=plain(layout["encoding"])))
    if separator := layout.get("separator"):
        key = f"separator.{separator}"
        parts.append(
            words(key) if key in words else words("separator.other", mark=words.name(separator))
        )
    if (rows := layout.get("header_rows")) is not None:
        parts.append(
            words("data.header", rows="+".join(map(str, rows))) if rows else words("data.no_header")
        )
    return words("data.layout", parts=words("join.clauses").join(parts)) if parts else ""


def column_grid(summary: Summary, words: Words) -> Grid:
    formats = summary.model.schema.formats
    places = {name: k for k, name in enumerate(summary.model.schema.names)}
    rows = [
        _column_row(summary, reading, places.get(reading.name), words)
        for reading in formats[:_MOST_COLUMNS]
    ]
    more = len(formats) - _MOST_COLUMNS
    caption = words("data.more_columns", shown=_MOST_COLUMNS, more=f"{more:,}") if more > 0 else ""
    blanks = "blanks_here" if summary.standing.is_of_new_rows else "blanks"
    header = [words(f"data.{name}") for name in ("column", "kind", "values", blanks)]
    return Grid(caption, header, rows)


def _column_row(summary: Summary, reading: ColumnFormat, k: int | None, words: Words) -> list[str]:
    kind = words(f"kind.{reading.kind}")
    if k is None:
        return [plain(reading.name), kind, words("data.left_out"), BLANK]
    schema = summary.model.schema
    column = schema.columns[k]
    if column.kind == "category":
        levels = [plain(level)[:40] for level in column.levels]
        values = words.listed(levels, 5) if levels else BLANK
    else:
        low, high = (cell_text(end, schema, k, 4) for end in (column.low, column.high))
        values = (
            words("data.constant", value=low)
            if low == high
            else words("data.range", low=low, high=high)
        )
    blanks = int(np.isnan(summary.dataset.values[:, k]).sum())
    return [plain(reading.name), kind, values, f"{blanks:,}" if blanks else BLANK]


def stop_sentence(model: Model, words: Words) -> str:
    key = f"stop.{model.stop_reason}"
    why = words(key) if key in words else plain(model.stop_reason)
    whose = "training.first_stopped" if len(model.members) > 1 else "training.stopped"
    stopped = words(whose, epochs=words.count("epoch", model.n_epochs), why=why)
    return words.paragraph(stopped, words("training.unpruned") if model.metadata.pruning else "")


def _shape(member: Member) -> str:
    inputs = int(member.network.weights[0].any(axis=1).sum())
    return "-".join(map(str, (inputs or len(member.inputs), *member.network.sizes[1:])))


def network_sentence(model: Model, words: Words) -> str:
    links = words.count("link", model.n_links)
    if len(model.members) == 1:
        return words("network.one", shape=_shape(model.members[0]), links=links)
    counts = Counter(map(_shape, model.members)).most_common()
    shapes = words.listed((words("network.times", n=n, shape=shape) for shape, n in counts), 4)
    shapes = counts[0][0] if len(counts) == 1 else shapes
    return words("network.committee", n=len(model.members), shapes=shapes, links=links)


def methods_paragraph(summary: Summary, words: Words) -> str:
    model, standing = summary.model, summary.standing
    lead = max(model.members, key=lambda member: member.ensemble_weight)
    config, columns = lead.config, model.schema.columns
    is_uniform = len({(m.config.solver, m.config.activation) for m in model.members}) == 1
    solver = f"solver.{config.solver}"
    sentences = [
        words("methods.software", preset=model.options.preset),
        network_sentence(model, words),
        words(f"scaling.{config.scaling}") if any(c.kind != "category" for c in columns) else "",
        words("methods.bins", bins=config.bins) if config.bins else "",
        words("methods.levels") if any(c.kind == "category" for c in columns) else "",
        words("methods.gaps") if any(c.has_missing for c in columns) else "",
        "" if is_uniform else words("methods.lead"),
        words(
            "methods.units" if config.hidden else "methods.no_hidden",
            hidden=words(f"activation.{lead.network.activation}"),
            output=words(f"activation.{lead.network.output}"),
        ),
        words(
            "methods.learning",
            loss=words(f"loss.{config.loss}"),
            solver=words(solver) if solver in words else plain(config.solver),
        ),
    ]
    if config.solver in ("adam", "gd"):
        batch = (
            words.count("row", config.batch_size)
            if config.batch_size
            else words("methods.all_rows")
        )
        sentences.append(words("methods.steps", batch=batch, rate=figure(config.learning_rate)))
    if config.bayesian:
        sentences.append(words("methods.bayesian"))
    sentences.append(words("methods.seed", seed=model.options.random_state))
    if model.metadata.pruning:
        sentences.append(words("methods.pruned"))
    if standing.source in ("training", "repeated"):
        sentences.append(words("methods.scored", scheme=scheme_words(standing.found, words)))
    return words.paragraph(*sentences, words("methods.importance"))


def repeating_text(model: Model) -> str:
    """The command that trained the model, or for one fitted in Python, the call."""
    if command := model.metadata.command:
        lines = [_command_line(command)]
    else:
        settings = [
            f"{option.name}={'start' if isinstance(value, Network) else repr(value)}"
            for option in fields(Options)
            if (value := getattr(model.options, option.name)) != option.default
        ]
        rows = vars(model.metadata.rows)
        extras = {
            "weighted": "sample_weight=weights",
            "grouped": "groups=groups",
            "ordered": "ordered=True",
        }
        arguments = ["X", "y", *(text for name, text in extras.items() if rows.get(name))]
        kind = "BPClassifier" if model.target.classes else "BPRegressor"
        made = f"{kind}({', '.join(settings)})"
        call = (
            f"search({made}, {', '.join(arguments)}).best"
            if model.metadata.search
            else f"{made}.fit({', '.join(arguments)})"
        )
        lines = [f"model = {call}"]
    if note := model.metadata.pruning:
        tolerance = note.tolerance
        lines.append(
            f"plainprop prune MODEL DATA -o PRUNED --tolerance {tolerance}"
            if command
            else f"model = model.prune(X, y, tolerance={tolerance})"
        )
    return "\n".join(map(plain, lines))


def _command_line(command: Sequence[str]) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline(command)
    # `shlex` would also quote every Chinese name.
    return " ".join(w if re.fullmatch(r"[\w@%+=:,./-]+", w) else shlex.quote(w) for w in command)


def search_grid(model: Model, words: Words) -> Grid | None:
    if not (note := model.metadata.search):
        return None
    rows = [
        [
            words("search.none") if row.hidden == "none" else plain(row.hidden),
            plain(row.settings),
            f"{row.weights:,}",
            figure(row.error),
            f"{row.share:.0%}" if row.share else BLANK,
        ]
        for row in note.candidates[:_MOST_CANDIDATES]
    ]
    header = [
        words(f"search.{name}") for name in ("hidden", "settings", "weights", "error", "share")
    ]
    return Grid(words("search.caption", shown=len(rows), all=len(note.candidates)), header, rows)
