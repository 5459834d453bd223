"""A list of rules in sentences, in English or Chinese. The terminal and the report share them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from plainprop.explain.rules.spelling import number_text
from plainprop.explain.rules.wording import in_language, plain, premise_text, value_text
from plainprop.text.formatting import counted

if TYPE_CHECKING:
    from plainprop.explain.rules.result import Rules

_LOW_FIDELITY = 0.9
_LOW_R2 = 0.8
_LOW_CLASS_FIDELITY = 0.8
_FEW_ROWS = 30

_PHRASES = {
    "heading": (
        "Rules for {target}: {rules}, {conditions}. The first rule that fits a row decides it.",
        "{target} 的规则：共 {n_rules} 条，{n_conditions} 个条件。每行由第一条符合的规则决定。",
    ),
    "rule": ("IF {premise} THEN {target} = {outcome}", "如果 {premise}，则 {target} = {outcome}"),
    "default": ("OTHERWISE {target} = {outcome}", "否则 {target} = {outcome}"),
    "only": ("ALWAYS {target} = {outcome}", "总是 {target} = {outcome}"),
    "rows": ("{rows}", "{n} 行"),
    "model share": ("; agrees with the network on {figure}", "；与网络一致 {figure}"),
    "truth share": (", with the truth on {figure}", "，与真实值一致 {figure}"),
    "model distance": ("; typically {figure} from the network", "；与网络通常相差 {figure}"),
    "truth distance": (", {figure} from the truth", "，与真实值相差 {figure}"),
    "held out": ("{rows} that shaped no rule", "未参与生成规则的 {n} 行"),
    "synthetic": (
        "{n} made-up rows like the table's, which is too small to spare real ones",
        "仿照表格合成的 {n} 行（表格太小，无法留出真实行）",
    ),
    "fidelity": (
        "Fidelity: the rules agree with the network on {overall} of {where}. "
        "Always answering {label} would agree on {baseline}.",
        "保真度：在{where}中，规则与网络一致的占 {overall}。总是回答 {label} 则为 {baseline}。",
    ),
    "fidelity r2": (
        "Fidelity: R2 {overall} against the network, on {where}. A single value would reach 0.",
        "保真度：在{where}上，规则相对网络的 R2 为 {overall}。只用一个常数则为 0。",
    ),
    "class": (
        "Where the network says {label} ({rows}), the rules agree on {fidelity} and a bare "
        "default on {baseline}",
        "网络判为 {label} 的 {n} 行：规则一致 {fidelity}，仅用默认类别则为 {baseline}",
    ),
    "class unmeasured": (
        "The network says {label} too rarely to measure",
        "网络很少判为 {label}，无法衡量",
    ),
    "truth": (
        "{score} against the truth, on {rows}: rules {rules}, network {model}.",
        "在 {n} 行上相对真实值的{score}：规则 {rules}，网络 {model}。",
    ),
    "accuracy": ("Accuracy", "准确率"),
    "r2": ("R2", " R2"),
    "seen": (
        " The network was trained on {which}this table, so every figure against the truth is "
        "better than new rows would give.",
        "网络曾用此表{which}训练，因此所有与真实值比较的数字都比新数据上的乐观。",
    ),
    "all of": ("", "的数据"),
    "part of": ("part of ", "的部分数据"),
    "low": (
        "Fidelity is low: the rules are only a rough sketch of the network.",
        "保真度偏低：这些规则只是网络的粗略近似。",
    ),
    "more": (" Allowing more conditions may help.", "放宽条件数上限或许有帮助。"),
    "low classes": (
        "Fidelity is low for {labels}: the rules often say otherwise where the network says so.",
        "{labels} 的保真度偏低：网络判为该类时，规则常给出别的答案。",
    ),
    "no rule": (
        "No rule gives {labels}, which the network does predict: allow more conditions.",
        "网络会预测 {labels}，但没有规则给出该类：请放宽条件数上限。",
    ),
    "few": (
        "Fidelity rests on only {rows}, so it is a rough figure.",
        "保真度仅基于 {n} 行，只是粗略估计。",
    ),
    "blank": ("A blank counts as: {values}.", "缺失值按以下取值处理：{values}。"),
    "new level": ("A new level counts as: {values}.", "新类别按以下取值处理：{values}。"),
    "gaps": (
        'In {names}, a blank meets only the conditions that say "missing".',
        "{names} 的缺失值只满足注明“缺失”的条件。",
    ),
}


def _say(key: str, language: str, n: int = 0, **parts: Any) -> str:
    phrase = in_language(_PHRASES[key], language)
    return phrase.format(**{"n": f"{n:,}", "rows": counted(n, "row")} | parts)


def rules_text(rules: "Rules", language: str = "en") -> str:
    width = len(str(len(rules)))
    listing = []
    for k in range(len(rules)):
        listing.append(f"{k + 1:>{width}}. {rule_text(rules, k, language)}")
        listing.append(f"{'':>{width}}     {score_text(rules, k, language)}")
    paragraphs = [
        [heading(rules, language)],
        listing,
        [fidelity_text(rules, language), *(f"  {line}" for line in class_lines(rules, language))],
        cautions(rules, language),
        footnotes(rules, language),
    ]
    for section in rules.sections:
        title = in_language((section.title, section.chinese_title or section.title), language)
        paragraphs.append([title, *(f"  {line}" for line in section.lines)])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def heading(rules: "Rules", language: str = "en") -> str:
    return _say(
        "heading", language, target=plain(rules.target_name),
        rules=counted(len(rules), "rule"), n_rules=len(rules),
        conditions=counted(rules.n_conditions, "condition"), n_conditions=rules.n_conditions,
    )  # fmt: skip


def outcome_text(rules: "Rules", position: int) -> str:
    outcome = rules.outcomes[position]
    return number_text(outcome) if rules.is_numeric else plain(outcome)


def rule_text(rules: "Rules", position: int, language: str = "en") -> str:
    premise = premise_text(rules.rules[position].conditions, rules.schema, language)
    key = "rule" if premise else "default" if position else "only"
    outcome = outcome_text(rules, position)
    return _say(key, language, premise=premise, target=plain(rules.target_name), outcome=outcome)


def score_text(rules: "Rules", position: int, language: str = "en") -> str:
    score = rules.scores[position]
    text = _say("rows", language, score.rows)
    for whom, figure in (("model", score.model), ("truth", score.truth)):
        if figure is not None and rules.is_numeric:
            text += _say(f"{whom} distance", language, figure=number_text(float(f"{figure:.2g}")))
        elif figure is not None:
            text += _say(f"{whom} share", language, figure=_percent(figure))
    return text


def fidelity_text(rules: "Rules", language: str = "en") -> str:
    measured = rules.measured
    where = _say("synthetic" if measured.is_synthetic else "held out", language, measured.rows)
    if rules.is_numeric:
        return _say("fidelity r2", language, where=where, overall=_figure(rules, measured.overall))
    commonest = next(part.position for part in measured.classes if part.baseline)
    return _say(
        "fidelity", language, where=where, label=plain(rules.labels[commonest]),
        overall=_percent(measured.overall), baseline=_percent(measured.baseline),
    )  # fmt: skip


def class_lines(rules: "Rules", language: str = "en") -> list[str]:
    return [
        _say(
            "class unmeasured" if part.fidelity is None else "class", language, part.rows,
            label=plain(rules.labels[part.position]),
            fidelity=_percent(part.fidelity or 0.0), baseline=_percent(part.baseline),
        )
        for part in rules.measured.classes
    ]  # fmt: skip


def cautions(rules: "Rules", language: str = "en") -> list[str]:
    """What a reader must know before trusting the rules."""
    measured, lines = rules.measured, []
    if measured.overall < (_LOW_R2 if rules.is_numeric else _LOW_FIDELITY):
        is_full = rules.n_conditions >= 0.8 * rules.max_conditions
        lines.append(_say("low", language) + (_say("more", language) if is_full else ""))
    given = {rule.outcome for rule in rules.rules}
    absent = [part.position for part in measured.classes if part.position not in given]
    weak = [
        part.position
        for part in measured.classes
        if part.position in given
        and part.fidelity is not None
        and part.fidelity < _LOW_CLASS_FIDELITY
    ]
    for key, positions in (("low classes", weak), ("no rule", absent)):
        if positions:
            lines.append(_say(key, language, labels=", ".join(map(plain, rules.labels[positions]))))
    if measured.rows < _FEW_ROWS:
        lines.append(_say("few", language, measured.rows))
    return lines


def footnotes(rules: "Rules", language: str = "en") -> list[str]:
    """The score against the truth, and what becomes of blanks."""
    lines = [] if rules.truth is None else [_truth_text(rules, language)]
    used = sorted({part.column for rule in rules.rules for part in rule.conditions})
    columns = rules.schema.columns
    if names := [plain(columns[k].name) for k in used if columns[k].has_missing]:
        lines.append(_say("gaps", language, names=", ".join(names)))
    used = [k for k in used if np.isfinite(columns[k].typical)]
    lacking = {
        "blank": [k for k in used if not columns[k].has_missing],
        "new level": [k for k in used if columns[k].levels and not columns[k].has_rare_levels],
    }
    for key, positions in lacking.items():
        stand_ins = [
            f"{plain(columns[k].name)} = {value_text(columns[k].typical, rules.schema, k)}"
            for k in positions
        ]
        lines += [_say(key, language, values="; ".join(stand_ins))] if stand_ins else []
    return lines


def _truth_text(rules: "Rules", language: str) -> str:
    truth = rules.truth
    assert truth is not None
    text = _say(
        "truth", language, truth.rows,
        score=_say("r2" if rules.is_numeric else "accuracy", language),
        rules=_figure(rules, truth.rules), model=_figure(rules, truth.model),
    )  # fmt: skip
    if truth.share_seen < 0.02:
        return text
    which = _say("all of" if truth.share_seen > 0.95 else "part of", language)
    return text + _say("seen", language, which=which)


def _figure(rules: "Rules", score: float) -> str:
    return f"{score:.3f}" if rules.is_numeric else _percent(score)


def _percent(share: float) -> str:
    """100% is kept for what has no exception."""
    return f"{share:.0%}" if share in (0.0, 1.0) else f"{min(share, 0.999):.1%}"
