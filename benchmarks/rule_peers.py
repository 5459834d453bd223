"""Other ways to imitate a model with few conditions: a CART tree, and RIPPER."""

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from plainprop.data.schema import Schema


def one_hot(values: np.ndarray, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return the values with a column for each level, and the column that each came from."""
    parts = [
        values[:, [k]] == np.arange(len(column.levels)) if column.levels else values[:, [k]]
        for k, column in enumerate(schema.columns)
    ]
    sources = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    return np.hstack(parts).astype(np.float32), sources


def predict_cart(
    schema: Schema, values: np.ndarray, y_model: np.ndarray, unseen: np.ndarray, budgets: list[int]
) -> list[np.ndarray]:
    """Predict, for each budget of conditions, with the largest tree that fits in it.

    A tree grown best split first numbers its nodes in that order, so its first nodes are the
    smaller trees.
    """
    inputs, sources = one_hot(values, schema)
    cart = DecisionTreeClassifier(max_leaf_nodes=2 * max(budgets), random_state=0)
    cart.fit(inputs, y_model)
    on_path = cart.decision_path(one_hot(unseen, schema)[0]).toarray()
    node_classes = cart.classes_[cart.tree_.value[:, 0].argmax(axis=1)]
    sizes = range(1, cart.tree_.node_count + 1, 2)
    conditions = {
        nodes: _count_conditions(cart.tree_, nodes, node_classes, sources) for nodes in sizes
    }
    largest = [max(n for n in sizes if conditions[n] <= budget) for budget in budgets]
    return [node_classes[(on_path[:, :nodes] * np.arange(nodes)).max(axis=1)] for nodes in largest]


def _count_conditions(tree, nodes: int, node_classes: np.ndarray, sources: np.ndarray) -> int:
    """Count as printed: like siblings merged, a condition a column, costliest class as default."""

    def leaves(node: int, columns: frozenset) -> list[tuple[float, int]]:
        children = (tree.children_left[node], tree.children_right[node])
        if not 0 <= children[0] < nodes:
            return [(node_classes[node], len(columns))]
        tested = columns | {sources[tree.feature[node]]}
        below = [leaf for child in children for leaf in leaves(child, tested)]
        return below if len({label for label, _ in below}) > 1 else [(below[0][0], len(columns))]

    rules = leaves(0, frozenset())
    costs = [sum(size for label, size in rules if label == each) for each in set(node_classes)]
    return sum(costs) - max(costs)


def predict_ripper(
    schema: Schema, values: np.ndarray, y_model: np.ndarray, unseen: np.ndarray, budget: int
) -> np.ndarray:
    """Predict with wittgenstein's RIPPER, within a budget of conditions. Two classes only."""
    import wittgenstein  # optional: --no-ripper runs without it

    def frame(rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            {
                f"c{k}": cells.astype(str)
                if kind.levels
                else np.nan_to_num(cells, nan=kind.typical)
                for k, (kind, cells) in enumerate(zip(schema.columns, rows.T, strict=True))
            }
        )

    rare = int(y_model.mean() < 0.5)
    ripper = wittgenstein.RIPPER(max_total_conds=budget, random_state=0)
    ripper.fit(frame(values), y_model.astype(int), pos_class=rare)
    return np.where(ripper.predict(frame(unseen)), rare, 1 - rare)
