"""The `compare` command."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, Literal

from plainprop.cli import flags, views
from plainprop.cli.console import INTERRUPTED, print_json, print_table, print_text, show_progress
from plainprop.cli.fitting import PLAIN_NETWORK, print_saved
from plainprop.cli.flags import flag, out_flag, result_flag
from plainprop.command_line import changed_fields
from plainprop.errors import OptionRef, PlainpropError
from plainprop.report import phrases

_VARY = flag(
    "An option and its values, such as hidden=3:12 or learning-rate=0.1,0.5. Repeat it for "
    "every combination.",
    "OPTION=VALUES",
)
_WORDS = {"default": None, "true": True, "false": False}


def compare(
    data: flags.Data,
    /,
    *,
    roles: flags.RoleFlags = flags.NO_ROLES,
    vary: Annotated[tuple[str, ...], _VARY] = (),
    models: Annotated[bool, flag("Add a linear model, trees, an SVM and neighbours.")] = False,
    repeats: Annotated[int, flag("Starts on each fold; 5 unless set.", "N")] = 5,
    out: Annotated[str | None, out_flag("Also write the table.")] = None,
    history: Annotated[str | None, result_flag("Also write the loss of each epoch.")] = None,
    report: Annotated[str | None, result_flag("Also write an HTML page with the curves.")] = None,
    figures: flags.Figures = None,
    language: Annotated[Literal["en", "zh"], result_flag("The report's language.", "CODE")] = "en",
    read_options: flags.ReadFlags = flags.READ_DEFAULTS,
    typed: flags.OptionFlags = None,
    json: flags.Json = False,
) -> int:
    """Tabulate hidden sizes, other settings or other models on the same folds."""
    options, values = flags.to_options(typed), _parse_vary(vary)
    with show_progress("Comparing", options.max_seconds, options.verbose) as monitor:
        from plainprop.workflows.comparison import compare_on_file
        from plainprop.workflows.training import TrainRequest

        request = TrainRequest(
            data, roles, options, read_options, out, history, report, language, typed and typed.init
        )
        outcome = compare_on_file(
            replace(request, figures=figures), values, models, repeats, monitor
        )
    result = outcome.comparison
    if json:
        facts = {"task": outcome.prepared.roles.task, "rows": len(outcome.prepared.dataset)}
        facts |= {"folds": result.n_folds, "repeats": result.repeats}
        best = result.best and result.best["candidate"]
        print_json(facts | {"table": result.table.to_dicts(), "best": best})
    else:
        views.print_layout(outcome.prepared.table, data)
        print_text("\n".join(["", *phrases.describe_comparison(result), ""]))
        print_table(*phrases.tabulate_comparison(result))
        is_plain = {"members", "bins", "scaling", "preset"}.isdisjoint(
            values | changed_fields(options)
        )
        if result.repeats and is_plain:
            print_text(f"\nEach is one plain network. To train one, add {PLAIN_NETWORK}.")
        print_saved({"table": out, "history": history, "report": report, "figures": figures})
    return INTERRUPTED if monitor.interrupted else 0


def _parse_vary(texts: tuple[str, ...]) -> dict[str, list[Any]]:
    """Read flags such as hidden=3:12,20,8-4 into each option's values."""
    vary: dict[str, list[Any]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = name.strip(" -").replace("-", "_")
        for word in map(str.strip, re.split("[,，]", listed)):
            if ends := re.fullmatch(r"(\d{1,4}):(\d{1,4})", word):
                first, last = sorted(map(int, ends.groups()))
                vary.setdefault(name, []).extend(range(first, last + 1))
            elif stepped := _parse_steps(word):
                vary.setdefault(name, []).extend(stepped)
            elif word and ":" not in word:
                value = _WORDS[word] if word in _WORDS else flags.parse_option(name, word)
                vary.setdefault(name, []).append(value)
            else:
                forms = "hidden=3:12, hidden=2:2:10 (first:step:last) or momentum=0,0.5,0.9"
                advice = f' takes such as {forms}, not "{text}".'
                raise PlainpropError(OptionRef("vary"), advice)
    return vary


def _parse_steps(word: str) -> list[int | float]:
    """Read MATLAB's first:step:last. Python's 2:10:2 would be one value, and so gives none."""
    if not re.fullmatch(":".join([r"(\d{1,4}|\d{0,4}\.\d{1,6})"] * 3), word):
        return []
    first, step, last = map(Decimal, word.split(":"))
    if not 0 < step <= last - first:
        return []
    count = min(int((last - first) // step) + 1, 10_000)  # far more than a comparison takes
    return [(float if "." in word else int)(first + k * step) for k in range(count)]
