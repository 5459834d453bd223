"""Each command's arguments and flags, apart from its work so that `--help` loads nothing heavy.

The function that runs a command has the name of its class, in lower case.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform

from plainprop.cli import flags
from plainprop.cli.flags import flag, out_flag, result_flag
from plainprop.options import Roles
from plainprop.tables.table import ReadOptions
from plainprop.translation import N_, gettext
from plainprop.workflows import TABLE_SUFFIXES

_Class = TypeVar("_Class", bound=type)
_signed = partial(flag, metavar="X", allow_leading_hyphen=True)

_SPLIT = N_("Percentages of training, validation and test rows, such as 70/15/15.")
_CANDIDATES = N_(
    "How many to compare, or a JSON file that lists their options. Unless set, 30, or as "
    "many as fit into --max-seconds, which is for the whole search."
)
_VARY = N_(
    "An option and its values, such as hidden=3:12 or learning-rate=0.1,0.5. Repeat it for "
    "every combination."
)
_COVERAGE = N_("Add bounds that hold this share of true numbers, such as 0.9.")
_TARGET = N_("The column of answers, if training called it otherwise.")
_GOAL = N_("max (the default), min or a number; or for up to three goals, NAME=max.")
_WHERE = N_('A condition, such as "a / b <= 0.5".')
_BOUND = N_(
    "Keep an input within a range; either end may be left out. For a category, repeat it with "
    "each level that is allowed."
)
_RULES_METHOD = N_("An ordered list, a scorecard of points, or a list read from hidden units.")
_RULES_OUTPUT = N_("One of several targets, or the one class to give rules for.")
_METHOD = N_("How to measure: permutation unless set, or with --column, sweep.")
_COLUMN = N_("Show the answer as this column varies. Repeat for a surface.")
_ROW = N_("Split the answer for this row of the file among the columns.")
_TRACED_MODEL = N_("A model file or NETWORK.json; a book's example unless given.")
_TRACED_DATA = N_("For a model, a table; its first row unless --rows is given.")
_BATCH_SIZE = N_("1 updates after each row; all, the default, once.")

_SensitivityMethod = Literal[
    "permutation", "derivative", "sobol", "miv", "garson", "olden", "sweep", "ale", "shapley"
]


@dataclass_transform(kw_only_default=True)
def command(module: str, text: str) -> Callable[[_Class], _Class]:
    """Declare a command, by the module of `cli` that runs it and its line in `--help`."""

    def declare(declaration: Any) -> Any:
        declaration.module, declaration.help = module, text
        return dataclass(declaration, kw_only=True, eq=False, repr=False)

    return declare


def _refuse_table(_: Any, path: str) -> None:
    if Path(path).suffix.lower() in TABLE_SUFFIXES:
        raise ValueError(gettext('"{path}" is a table. The model file comes first.', path=path))


Data = Annotated[str, flag(N_("A table: CSV, text, Excel, Parquet, ARFF, .mat; - for a pipe."))]
ModelFile = Annotated[str, flag(N_("A model file."), validator=_refuse_table)]
ModelOutput = Annotated[str | None, out_flag(N_("The model to write; DATA.bpn unless set."))]
TableOutput = Annotated[str | None, out_flag(N_("A .csv, .tsv, .xlsx or .parquet file to write."))]
ReportOutput = Annotated[str | None, result_flag(N_("Also write an HTML report."))]
Figures = Annotated[
    str | None, result_flag(N_("Write each figure as PNG and SVG, with its numbers."), "FOLDER")
]
Json = Annotated[bool, result_flag(N_("Print one JSON object instead of text."))]
History = Annotated[str | None, result_flag(N_("Also write the loss of each epoch."))]
Predictions = Annotated[str | None, result_flag(N_("Also write the rows behind the score."))]


@dataclass(kw_only=True)
class _Reading:
    read_options: flags.ReadFlags = ReadOptions()  # noqa: RUF009 (it is frozen)
    json: Json = False


@dataclass(kw_only=True)
class _OnModel(_Reading):
    model: ModelFile
    data: Data


@dataclass(kw_only=True)
class Training(_Reading):
    """What train, search and compare share."""

    data: Data
    roles: flags.RoleFlags = Roles()  # noqa: RUF009 (it is frozen)
    report: ReportOutput = None
    figures: Figures = None
    typed: flags.OptionFlags = None


@command("browser", N_("Do the whole job on a page in the browser."))
class App:
    file: Annotated[str | None, flag(N_("A table or a model file to start with."))] = None
    port: Annotated[int, flag(N_("The port on 127.0.0.1; any free one unless set."), "N")] = 0
    no_browser: Annotated[bool, flag(N_("Only print the address."))] = False


@command("fitting", N_("Train on a table, print an honest score and save the model."))
class Train(Training):
    split: Annotated[str | None, flag(_SPLIT, "A/B/C")] = None
    out: ModelOutput = None
    predictions: Predictions = None
    history: History = None


@command("fitting", N_("Forecast a series, or many, with intervals and a backtest."))
class Forecast(_Reading):
    data: Data
    target: Annotated[str, flag(N_("The column to forecast."), "COLUMN")]
    settings: flags.ForecastFlags
    coverage: Annotated[float, result_flag(N_("The share that intervals hold."), "X")] = 0.9
    out: TableOutput = None
    save: Annotated[str | None, result_flag(N_("Also save the forecaster."), "MODEL")] = None
    report: ReportOutput = None
    figures: Figures = None
    typed: flags.NetworkFlags = None


@command("using", N_("Add a model's predictions to a table."))
class Predict(_OnModel):
    out: TableOutput = None
    coverage: Annotated[float | None, result_flag(_COVERAGE, "X")] = None
    typed: flags.ThresholdFlags = None


@command("using", N_("Score a model on rows whose answers are known."))
class Evaluate(_OnModel):
    target: Annotated[tuple[str, ...], flag(_TARGET, "COLUMN")] = ()
    typed: flags.ThresholdFlags = None


@command("inspecting", N_("Show how a table is read, or what a model holds."))
class Inspect(_Reading):
    file: Annotated[str, flag(N_("A table, or a model file."))]
    typed: flags.CategoricalFlag = None


@command("updating", N_("Teach a model further rows."))
class Update(_OnModel):
    out: Annotated[str | None, out_flag(N_("The model to write, which may be MODEL."))] = None
    typed: flags.UpdateFlags = None


@command("fitting", N_("Compare network shapes and settings, and save the best."))
class Search(Training):
    candidates: Annotated[str | None, flag(_CANDIDATES, "N|FILE")] = None
    cluster: Annotated[str | None, flag(N_("A Dask scheduler to train on."), "ADDRESS")] = None
    out: ModelOutput = None
    table: Annotated[str | None, result_flag(N_("Also write the table of candidates."))] = None
    predictions: Predictions = None


@command("fitting", N_("Tabulate hidden sizes, other settings or other models on the same folds."))
class Compare(Training):
    vary: Annotated[tuple[str, ...], flag(_VARY, "OPTION=VALUES")] = ()
    models: Annotated[bool, flag(N_("Add a linear model, trees, an SVM and neighbours."))] = False
    repeats: Annotated[int, flag(N_("Starts on each fold; 5 unless set."), "N")] = 5
    out: TableOutput = None
    history: History = None


@command("using", N_("Find the inputs that give the highest, lowest or a wanted output."))
class Optimize:
    model: ModelFile
    goal: Annotated[tuple[str, ...], flag(_GOAL, "GOAL")] = ()
    where: Annotated[tuple[str, ...], flag(_WHERE, "TEXT")] = ()
    fix: Annotated[tuple[str, ...], flag(N_("Hold an input at a value."), "COLUMN=VALUE")] = ()
    bound: Annotated[tuple[str, ...], flag(_BOUND, "COLUMN=LOW..HIGH")] = ()
    output: Annotated[str, flag(N_("The target or class, where there are several."), "NAME")] = ""
    out: Annotated[str | None, out_flag(N_("A table for the settings or the front."))] = None
    plot: Annotated[str | None, result_flag(N_("A .png or .svg to draw the front in."))] = None
    json: Json = False


@command("rules", N_("Describe a model in IF-THEN rules."))
class Rules(_OnModel):
    max_conditions: Annotated[int, flag(N_("The most conditions, in all rules."), "N")] = 20
    max_rules: Annotated[int | None, flag(N_("The most rules, with the default."), "N")] = None
    method: Annotated[Literal["list", "points", "neurorule"], flag(_RULES_METHOD)] = "list"
    output: Annotated[str | None, flag(_RULES_OUTPUT, "NAME")] = None
    sql: Annotated[bool, result_flag(N_("Print the rules as one SQL expression."))] = False
    out: Annotated[str | None, out_flag(N_("Write each row, with its deciding rule."))] = None
    typed: flags.ThresholdFlags = None


@command("sensitivity", N_("Show which columns matter, and how."))
class Sensitivity(_OnModel):
    method: Annotated[_SensitivityMethod | None, flag(_METHOD)] = None
    column: Annotated[tuple[str, ...], flag(_COLUMN, "COLUMN")] = ()
    row: Annotated[int | None, flag(_ROW, "N")] = None
    output: Annotated[str | None, flag(N_("The class or target to explain."), "NAME")] = None
    log_odds: Annotated[bool, flag(N_("Give Shapley values as log-odds."))] = False
    out: Annotated[str | None, out_flag(N_("A table, or for --column a .png or .svg."))] = None


@command("inspecting", N_("Print each number of a back-propagation step."))
class Trace(_Reading):
    model: Annotated[str | None, flag(_TRACED_MODEL)] = None
    data: Annotated[str | None, flag(_TRACED_DATA)] = None
    input: Annotated[tuple[str, ...], _signed(N_("A row, such as 1,0,1. Repeat for more."))] = ()
    target: Annotated[tuple[str, ...], _signed(N_("That row's wanted outputs."))] = ()
    learning_rate: Annotated[float | None, _signed(N_("Rate for the weights."))] = None
    bias_learning_rate: Annotated[float | None, _signed(N_("Rate for the biases."))] = None
    momentum: Annotated[float, _signed(N_("Fraction of the last increment to keep."))] = 0.0
    batch_size: Annotated[Literal["1", "all"], flag(_BATCH_SIZE)] = "all"
    digits: Annotated[int, flag(N_("Decimals to show; 4 unless set."), "N")] = 4
    full: Annotated[bool, flag(N_("Do not cut long sums and tables."))] = False


@command("updating", N_("Remove the links that a model can do without."))
class Prune(_OnModel):
    out: ModelOutput = None
    tolerance: Annotated[float, flag(N_("The accuracy or R2 that may be lost."), "X")] = 0.01


@command("using", N_("Write one HTML page about a model, or its figures."))
class Report(_OnModel):
    out: Annotated[str | None, out_flag(N_("The .html file to write."))] = None
    figures: Figures = None
    typed: flags.ThresholdFlags = None


@command("using", N_("Write a model as Python, C, MATLAB, a workbook, ONNX or LaTeX."))
class Export:
    model: ModelFile
    out: Annotated[str, out_flag(N_("A .py, .c, .m, .xlsx, .onnx or .tex file to write."))]
    json: Json = False


GROUPS: dict[str, list[Any]] = {
    N_("Train and use"): [App, Train, Forecast, Predict, Evaluate, Inspect, Update],
    N_("Choose"): [Search, Compare, Optimize],
    N_("Understand"): [Rules, Sensitivity, Trace, Prune],
    N_("Pass on"): [Report, Export],
}
