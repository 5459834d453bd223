"""Agrawal, Imielinski and Swami's loan applicants: tables whose true rules are known."""

import numpy as np
import polars as pl


def agrawal(function: int, rows: int, seed: int) -> tuple[pl.DataFrame, pl.Series]:
    """Generate the inputs (money in thousands) and the groups, "A" or "B", of function 1 to 4."""
    random = np.random.default_rng(seed)
    salary, age = random.uniform(20, 150, rows), random.uniform(20, 80, rows)
    elevel, zipcode = random.integers(5, size=rows), random.integers(9, size=rows)
    table = pl.DataFrame(
        {
            "salary": salary,
            "commission": np.where(salary >= 75, 0.0, random.uniform(10, 75, rows)),
            "age": age,
            "elevel": elevel,
            "car": [f"make {make}" for make in random.integers(1, 21, rows)],
            "zipcode": [f"zone {zone}" for zone in zipcode],
            "hvalue": (9 - zipcode) * 100 * random.uniform(0.5, 1.5, rows),
            "hyears": random.integers(1, 31, rows),
            "loan": random.uniform(0, 500, rows),
        }
    )
    band = np.digitize(age, [40, 60])  # young, middle-aged, old

    def earns_from(lowest_by_band: list[int]) -> np.ndarray:
        lowest = np.array(lowest_by_band)[band]
        return (salary >= lowest) & (salary <= lowest + 50)

    is_schooled = (elevel >= band) & (elevel <= np.array([1, 3, 4])[band])
    in_group_a = {
        1: band != 1,
        2: earns_from([50, 75, 25]),
        3: is_schooled,
        4: np.where(is_schooled, earns_from([25, 50, 50]), earns_from([50, 75, 25])),
    }[function]
    return table, pl.Series("group", np.where(in_group_a, "A", "B"))
