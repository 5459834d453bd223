"""The split into training, validation and test rows, with a score for each part."""

import re
from dataclasses import replace

import numpy as np

from plainprop.arrays import Indices
from plainprop.data.dataset import Dataset
from plainprop.data.fingerprint import make_fingerprint
from plainprop.data.splits import make_splits
from plainprop.errors import Message, OptionRef, PlainpropError
from plainprop.evaluation.cross_validation import fit_and_hold_out, score_rows
from plainprop.metrics import Evaluation, HeldOutPredictions
from plainprop.model import Model
from plainprop.monitor import Monitor
from plainprop.options import Options, refuse_options, resolve_seed


def parse_split(text: str) -> tuple[float, float]:
    """Return the validation and the test fraction of a split such as "70/15/15" or "8:2"."""
    if re.fullmatch(r"\d*\.?\d+([/:]\d*\.?\d+){1,2}", text):
        training, *validation, test = shares = list(map(float, re.split("[/:]", text)))
        if training and test and (total := round(sum(shares), 6)) in (1, 10, 100):
            return sum(validation) / total, test / total
    raise PlainpropError(
        "{--split} takes the training, validation and test percentages, which add up to 100, such "
        'as 70/15/15 or 80/20. It is "{text}".',
        text=text,
    )


def split_rows(dataset: Dataset, split: str, seed: int) -> dict[str, Indices]:
    """Return each part's rows. Related rows stay together, and in time order the test is last."""
    validation, test = parse_split(split)
    dataset.find_related()  # in the whole table, so that both cuts respect the same sets
    rest, parts = np.arange(len(dataset)), {}
    for name, fraction in (("test", test), ("validation", validation / (1 - test))):
        if not fraction:
            continue
        if not (cuts := make_splits(dataset.take(rest), 1, fraction, seed + 1)):
            raise PlainpropError(
                "{option} cannot apply: the table has too few rows or groups for {part}. Leave it "
                "unset.",
                option=OptionRef("split", split),
                part=Message("a test part") if name == "test" else Message("a validation part"),
            )
        rest, parts[name] = rest[cuts[0].train], rest[cuts[0].test]
    return dict(reversed((parts | {"training": rest}).items()))


def fit_on_split(
    dataset: Dataset, options: Options, split: str, monitor: Monitor
) -> tuple[Model, Evaluation]:
    """Learn from the training part, stop by the validation part, and score that very model."""
    options = replace(options, random_state=resolve_seed(options.random_state))
    parts = split_rows(dataset, split, options.random_state)
    known = dataset.take(parts["training"])
    if "validation" in parts:
        refuse_options(options, ["validation"], Message("{--split} gives the validation rows"))
        known = replace(known, validation=dataset.take(parts["validation"]))
    test = parts["test"]
    model, evaluation = fit_and_hold_out(known, dataset, test, options, monitor, "held_out")
    if known.validation:  # they chose the weights, so no later score may take them for new rows
        seen = (*model.fingerprints, make_fingerprint(known.validation.hashes))
        model = replace(model, fingerprints=seen)
    scored = {}
    for name, rows in parts.items():
        y_pred = model.predict_raw(dataset.values[rows])
        scores = score_rows(dataset, rows, y_pred)
        own = HeldOutPredictions(rows, dataset.y_true[rows], y_pred)
        scored[name] = Evaluation(
            evaluation.task, "none", evaluation.method, len(rows), 1, scores, unseen=own
        )
    evaluation = replace(evaluation, parts=scored)
    return model.with_metadata(evaluation=evaluation), evaluation
