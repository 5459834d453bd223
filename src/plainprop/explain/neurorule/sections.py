"""The working, in words: the pruned network, its clusters and both sets of rules."""

from collections.abc import Iterator, Sequence

import numpy as np

from plainprop.arrays import Floats
from plainprop.explain.neurorule.reading import Reading, State
from plainprop.explain.rules.result import Section
from plainprop.explain.rules.spelling import number_text
from plainprop.explain.rules.teacher import Teacher
from plainprop.explain.rules.wording import condition_text, plain, premise_text
from plainprop.text.formatting import counted

_MOST_LINES = 40
_NETWORK_TITLES = ("Pruned network", "剪枝后的网络")


def sections(reading: Reading, teacher: Teacher) -> tuple[Section, ...]:
    words = _Words(reading, teacher)
    steps = (
        (_NETWORK_TITLES, list(words.network())),
        (("Clusters of each hidden unit's output", "各隐层单元输出的聚类"), list(words.clusters())),
        (("Hidden to output", "隐层到输出的规则"), list(words.hidden_to_output())),
        (("Input to hidden", "输入到隐层的规则"), list(words.input_to_hidden())),
        (("Merge", "合并"), list(words.merger())),
    )
    return tuple(
        Section(title, _abridged(lines), chinese) for (title, chinese), lines in steps if lines
    )


def nothing_to_read() -> tuple[Section, ...]:
    line = "No link is left: on these rows, no input makes a difference that is worth a rule."
    return (Section(_NETWORK_TITLES[0], (line,), _NETWORK_TITLES[1]),)


def _abridged(lines: Sequence[str]) -> tuple[str, ...]:
    if len(lines) <= _MOST_LINES + 1:
        return tuple(lines)
    return (*lines[:_MOST_LINES], f"... and {len(lines) - _MOST_LINES:,} more")


class _Words:
    def __init__(self, reading: Reading, teacher: Teacher) -> None:
        self._reading, self._teacher = reading, teacher
        self._centres = [_told_apart(clusters.centres) for clusters in reading.clusters]

    def network(self) -> Iterator[str]:
        network, schema = self._reading.network, self._teacher.schema
        inputs, hidden, _ = network.sizes
        sizes = {"input bit": inputs, "hidden unit": hidden, "link": network.n_links}
        size = ", ".join(counted(count, noun) for noun, count in sizes.items())
        yield f"{size}. A [condition] is 1 if it is met, else 0."
        bits = [f"[{condition_text(bit, schema)}]" for bit in self._reading.bits]
        for unit, bias in enumerate(network.biases[0]):
            terms = "".join(
                f" {'-' if weight < 0 else '+'} {abs(weight):.2f} {bit}"
                for weight, bit in zip(network.weights[0][:, unit], bits, strict=True)
                if weight
            )
            yield f"h{unit + 1} = tanh({bias:.2f}{terms})"

    def clusters(self) -> Iterator[str]:
        for unit, centres in enumerate(self._centres):
            yield f"h{unit + 1}: {', '.join(centres)}"

    def hidden_to_output(self) -> Iterator[str]:
        teacher, outcomes = self._teacher, self._reading.lesson.outcomes
        if len(teacher.labels):
            names = [f"= {plain(label)}" for label in teacher.labels[outcomes.astype(np.int64)]]
        else:
            step = np.diff(outcomes).min() if len(outcomes) > 1 else 1.0
            digits = 1 - int(np.floor(np.log10(step)))
            names = [f"is about {number_text(round(n, digits))}" for n in outcomes.tolist()]
        for rule in self._reading.hidden_rules:
            premise = " AND ".join(map(self._state, rule.premise))
            yield _rule(premise, f"{plain(teacher.name)} {names[rule.choice]}")

    def input_to_hidden(self) -> Iterator[str]:
        for state, boxes in sorted(self._reading.input_rules.items()):
            for box in boxes:
                premise = premise_text(self._reading.conditions(box), self._teacher.schema)
                yield _rule(premise, self._state(state))

    def merger(self) -> Iterator[str]:
        rules = self._reading.hidden_rules
        merged = counted(sum(len(rule.merged) for rule in rules), "rule")
        yield f"The two sets merge into {merged}."
        if whole := sum(not rule.is_multiplied_out for rule in rules):
            yield f"Too large to multiply out, and so fitted whole: {counted(whole, 'premise')}."
        yield "The list keeps the rules and conditions that matter most, and tunes thresholds."

    def _state(self, state: State) -> str:
        name, centres = f"h{state.unit + 1}", self._centres[state.unit]
        low, high = centres[state.first], centres[state.last]
        if low == high:
            return f"{name} = {low}"
        if state.first == 0:
            return f"{name} <= {high}"
        return f"{name} >= {low}" if high == centres[-1] else f"{low} <= {name} <= {high}"


def _rule(premise: str, conclusion: str) -> str:
    return f"IF {premise} THEN {conclusion}" if premise else f"ALWAYS {conclusion}"


def _told_apart(centres: Floats) -> list[str]:
    """With two decimals, or as many more as it takes."""
    for digits in range(2, 17):
        texts = [f"{centre:z.{digits}f}" for centre in centres]
        if len(set(texts)) == len(texts):
            break
    return texts
