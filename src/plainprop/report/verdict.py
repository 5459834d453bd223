"""The top of the page: how good the model is, in plain words and in a table."""

from dataclasses import dataclass

import numpy as np

from plainprop.data.leakage import copies_of_target
from plainprop.explain.rules.wording import plain
from plainprop.metrics import MEASURES, Evaluation, Scores
from plainprop.model import Model
from plainprop.report.standing import Standing
from plainprop.report.summary import Summary
from plainprop.report.wording import Words, figure, measure_text, percent

_MOST_TARGETS_WORDED = 3
_MOST_TARGETS_LISTED = 20
_MOST_CLASSES_LISTED = 10
_LOW_RECALL = 0.5
_FEW_ROWS = 30


@dataclass(frozen=True)
class Grid:
    """A table of text. Each row starts with its own heading."""

    caption: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Opening:
    tone: str
    """good, fair, poor or unknown."""
    headline: str
    paragraphs: list[str]
    grids: list[Grid]
    glossary: str


def opening(model: Model, standing: Standing, words: Words) -> Opening:
    found = standing.found
    glossary = words(f"glossary.{found.task}")
    if not standing.is_unseen:
        paragraphs = [words(f"obstacle.{standing.obstacle}"), _pruning(model, words)]
        paragraphs.append(words("verdict.seen_advice"))
        grids = _grids(found, words("scores.seen", n=f"{found.rows:,}"), words)
        return Opening(
            "unknown", words("verdict.unknown"), list(filter(None, paragraphs)), grids, glossary
        )

    outcome, rival = _outcome(model, standing)
    paragraphs = [
        *_scores_in_words(found, words),
        _missed_classes(found.scores, words),
        _source(standing, words),
        _pruning(model, words),
    ]
    grids = _grids(found, words("scores.unseen", n=f"{found.rows:,}"), words)
    if standing.earlier:
        caption = words("scores.earlier", scheme=scheme_words(standing.earlier, words))
        grids += _grids(standing.earlier, caption, words)
    tone = {"best": "good", "beats_constant": "good", "tie": "fair"}.get(outcome, "poor")
    headline = words(f"verdict.{outcome}", rival=words(f"rival.{rival}"))
    return Opening(tone, headline, list(filter(None, paragraphs)), grids, glossary)


def _outcome(model: Model, standing: Standing) -> tuple[str, str]:
    """A linear model that had only a few new rows to learn from is no fair rival."""
    verdict = standing.found.verdict
    if standing.is_of_new_rows and verdict.outcome == "best":
        trained_on = sum(mark.rows for mark in model.fingerprints)
        if "linear" not in standing.found.baselines or standing.found.rows < trained_on / 2:
            return "beats_constant", "constant"
    return verdict.outcome, verdict.baseline or "constant"


def _scores_in_words(found: Evaluation, words: Words) -> list[str]:
    def sentence(key: str, measure: str, pick: str | None, **parts: str) -> str:
        def of(scores: Scores) -> str:
            return measure_text(measure, getattr(scores.targets[pick] if pick else scores, measure))

        others = [
            words(f"verdict.{measure}_of", rival=words(f"rival.{name}"), score=of(scores))
            for name, scores in found.baselines.items()
        ]
        others_text = words("join.clauses").join(others)
        return words(f"verdict.{key}", score=of(found.scores), others=others_text, **parts)

    if found.task == "classification":
        return [sentence("all_labels" if found.scores.targets else "accuracy", "accuracy", None)]
    if not (each := found.scores.targets):
        return [words.paragraph(sentence("error", "mae", None), _explained(found.scores, words))]
    return [
        words.paragraph(
            sentence("error_of", "mae", name, target=words.name(name)), _explained(one, words)
        )
        for name, one in list(each.items())[:_MOST_TARGETS_WORDED]
    ]


def _explained(scores: Scores, words: Words) -> str:
    if scores.r2 is None or scores.r2 <= 0:
        return ""
    return words("verdict.explained", share=percent(scores.r2))


def _missed_classes(scores: Scores, words: Words) -> str:
    """High accuracy can hide a rare class that is hardly ever found."""
    missed = [
        words("verdict.recall_of", label=words.name(label), share=percent(recall))
        for label, recall in scores.recall.items()
        if recall is not None and recall < _LOW_RECALL
    ]
    return words("verdict.missed", classes=words.listed(missed, 3)) if missed else ""


def scheme_words(found: Evaluation, words: Words) -> str:
    return words(f"scheme.{found.scheme}", folds=found.folds)


def _source(standing: Standing, words: Words) -> str:
    found = standing.found
    is_test_file = standing.source == "training" and found.scheme == "test_file"
    source = words(
        "source.test_file" if is_test_file else f"source.{standing.source}",
        scheme=scheme_words(found, words),
        rows=words.count("row", found.rows),
        share=f"{standing.share_seen:.0%}",
    )
    has_own_linear = standing.is_of_new_rows and "linear" in found.baselines
    return words.paragraph(source, words("source.own_linear") if has_own_linear else "")


def cautions(summary: Summary, words: Words) -> list[str]:
    """Reasons why even an unseen score may promise too much."""
    dataset, found = summary.dataset, summary.standing.found
    lines = [
        words(
            "caution.copy", columns=words.listed(map(words.name, copies)), target=words.name(name)
        )
        for k, name in enumerate(dataset.target.names[:_MOST_TARGETS_LISTED])
        if (copies := copies_of_target(dataset, k))
    ]
    dates = [column.name for column in dataset.raw_schema.columns if column.kind == "date"]
    if dates and found.scheme in ("cross_validation", "held_out"):
        lines.append(words("caution.dates", column=words.name(dates[0])))
    if summary.standing.is_unseen and found.rows < _FEW_ROWS:
        lines.append(words("caution.few", rows=words.count("row", found.rows)))
    return lines


def _pruning(model: Model, words: Words) -> str:
    if not (note := model.metadata.pruning):
        return ""
    sizes = words("verdict.pruned", before=f"{note.links_before:,}", after=f"{model.n_links:,}")
    if note.basis == "seen rows":
        return sizes
    before, after = (measure_text(note.metric, getattr(note, when)) for when in ("before", "after"))
    measure = words(f"measure.{note.metric}")
    return words.paragraph(
        sizes, words("verdict.pruning_check", measure=measure, before=before, after=after)
    )


def _grids(found: Evaluation, caption: str, words: Words) -> list[Grid]:
    """Numbers in different units have no mean, so several of them get a table each."""
    names, each = MEASURES[found.task], list(found.scores.targets)[:_MOST_TARGETS_LISTED]
    header = ["", *(words(f"measure.{name}") for name in names)]

    def line(label: str, scores: Scores) -> list[str]:
        return [label, *(measure_text(name, getattr(scores, name)) for name in names)]

    def compared(target: str | None) -> list[list[str]]:
        rivals = {"model": found.scores, **found.baselines}
        return [
            line(words(f"row.{name}"), scores.targets[target] if target else scores)
            for name, scores in rivals.items()
        ]

    if found.task == "regression" and 1 < len(each) <= _MOST_TARGETS_WORDED:
        titles = (words("scores.of", target=words.name(name), caption=caption) for name in each)
        return [
            Grid(title, header, compared(name)) for title, name in zip(titles, each, strict=True)
        ]
    rows = compared(None)
    if found.spread:
        spreads = [_spread_text(name, found.spread.get(name)) for name in names]
        rows.insert(1, [words("row.spread"), *spreads])
    grids = [Grid(caption, header, rows)]
    if each:
        lines = [line(plain(name), found.scores.targets[name]) for name in each]
        grids.append(Grid(words("scores.each"), header, lines))
    return grids


def _spread_text(name: str, spread: float | None) -> str:
    if spread is None:
        return figure(None)
    return "± " + (figure(spread, 2) if name in ("rmse", "mae") else measure_text(name, spread))


def recall_grid(found: Evaluation, words: Words) -> Grid | None:
    """Class by class, for a single target; of very many classes, those found least."""
    if len(found.plot_data) != 1 or not (tally := found.plot_data[0]).classes:
        return None
    counts = np.array(tally.confusion)
    right, actual, predicted = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
    shown, caption = np.flatnonzero(actual), words("scores.classes")
    if len(shown) > _MOST_CLASSES_LISTED:
        shown = shown[
            np.argsort(right[shown] / actual[shown], kind="stable")[:_MOST_CLASSES_LISTED]
        ]
        caption = words("scores.weakest", shown=len(shown))
    rows = [
        [
            plain(tally.classes[k]),
            f"{actual[k]:,}",
            percent(found.scores.recall[tally.classes[k]]),
            percent(right[k] / predicted[k] if predicted[k] else None),
        ]
        for k in shown
    ]
    return Grid(
        caption,
        [words(f"scores.{name}") for name in ("class", "rows", "recall", "precision")],
        rows,
    )
