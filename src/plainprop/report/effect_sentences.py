"""A column's main effect as a sentence. The `sensitivity` command prints the same."""

from plainprop.explain.effects import Effect
from plainprop.model import Model
from plainprop.report.wording import Words, cell_text, figure


def output_name(model: Model, output: int, words: Words) -> str:
    """Such as 'strength', or 'the probability of "yes"'."""
    target = model.target
    if not target.classes:
        return words.name(target.names[output])
    if not target.is_multilabel:
        return words("effect.probability", label=words.name(target.output_names[output]))
    label = target.classes[output][target.positives[output]]
    return words("effect.label", target=words.name(target.names[output]), label=words.name(label))


def effect_sentence(model: Model, effect: Effect, output: int, words: Words) -> str:
    schema, column, size = model.schema, effect.column, abs(effect.change)
    k = schema.position(column.name)
    if model.target.classes:
        change = words("effect.points", points=figure(100 * size, 2))
    else:
        change = figure(size, 2 if size < 10 else 3)
    places = [cell_text(value, schema, k) for value in effect.at]
    if column.kind == "category":
        places = [words.name(column.levels[int(value)]) for value in effect.at]
    is_signed = effect.kind in ("percent", "step")
    key = effect.kind + ("" if not is_signed else "_up" if effect.change > 0 else "_down")
    return words(
        f"effect.{key}",
        column=words.name(column.name),
        output=output_name(model, output, words),
        change=change,
        at=places,
    )
