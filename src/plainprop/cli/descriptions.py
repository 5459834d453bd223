"""Tables and models in words, for `train` and `inspect`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from plainprop.cli.terminal import shortened, show_list
from plainprop.tables.columns import ColumnFormat
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    from plainprop.data.targets import Target
    from plainprop.model import Model

_SEPARATORS = {
    ",": "commas",
    ";": "semicolons",
    "\t": "tabs",
    "space": "spaces",
    "tabs": "runs of tabs",
}
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_STOPS = {
    "max_epochs": "the planned epochs were done",
    "max_seconds": "--max-seconds ran out",
    "interrupted": "it was interrupted",
    "patience": "the loss had stopped improving",
    "target_loss": "the loss reached --target-loss",
    "target_error_rate": "the mistakes fell to --target-error-rate",
    "min_weight_change": "every change was below --min-weight-change",
    "solved": "the weights were solved outright",
    "converged": "no step lowered the loss any further",
}


def layout_words(layout: Mapping[str, Any]) -> list[str]:
    """What was decided about a file as a whole, from the fields of its `Layout`."""
    words = [f'sheet "{layout["sheet"]}"'] if layout["sheet"] else []
    words += [layout["encoding"]] if layout["encoding"] else []
    if separator := layout["separator"]:
        words.append(_SEPARATORS.get(separator, f'parted by "{separator}"'))
    if (rows := layout["header_rows"]) is not None:
        places = " and ".join(map(str, rows))
        words.append(f"header in row{'s' * (len(rows) > 1)} {places}" if rows else "no header")
    return words or [layout["format"]]


def reading_words(reading: ColumnFormat) -> list[str]:
    """What was decided about a column's cells, beyond its kind."""
    unit = "5% as 0.05" if reading.unit == "%" else f"in {shortened(reading.unit, 12)}"
    words = [unit] if reading.unit else []
    words += ["decimal comma"] if reading.decimal == "," else []
    return words + ([_DATE_ORDERS[reading.date_order]] if reading.date_order else [])


def shapes(model: "Model") -> list[str]:
    """Each network's layer sizes, such as "30-64-64-1"."""
    return ["-".join(map(str, (len(m.inputs), *m.network.sizes[1:]))) for m in model.members]


def network_words(model: "Model") -> str:
    found, members = shapes(model), model.members
    if len(members) == 1:
        return f"one {found[0]} network{' (no hidden layer)' * (not members[0].config.hidden)}"
    largest = max(zip((member.network.n_links for member in members), found, strict=True))[1]
    return f"{len(members)} networks of {'up to ' * (len(set(found)) > 1)}{largest}"


def later_words(model: "Model") -> list[str]:
    """What has been done to a model since `train`, a sentence each."""
    words = []
    if pruning := model.metadata.pruning:
        words.append(f"Pruned from {pruning.links_before:,} to {counted(model.n_links, 'link')}.")
        if pruning.basis != "seen rows":
            after = f"{pruning.metric} was {pruning.after:.3f}"
            words.append(f"After pruning, {after} on {counted(pruning.rows, 'held-out row')}.")
    if model.metadata.n_updates:
        words.append("It has been updated with further rows since it was trained.")
    return words


def stop_words(model: "Model") -> str:
    why = _STOPS.get(model.stop_reason, model.stop_reason.replace("_", " "))
    return f"Stopped after {counted(model.n_epochs, 'epoch')}: {why}."


def show_positive(target: "Target") -> None:
    positive = target.output_names[target.positives[0]]
    show_list("positive", [f"{positive}, from a probability of {target.threshold:g}"])
