"""`mi` on tables: a known figure beside scikit-learn's, and how often its test is wrong."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, parser, row, size, some, timed
from sklearn.feature_selection import mutual_info_classif

import ncekit

REPEATS, ROWS = size((1000, 500), (1, 100))


def titanic(data: Path) -> None:
    table = pd.read_csv(data / "tables/titanic.csv")
    table["name"] = [f"Passenger {n}" for n in range(len(table))]
    header("`titanic`, survival and", "ncekit", "p", "scikit-learn", "Seconds to rank all")
    ranking, seconds = timed(ncekit.rank_columns, table, "survived")
    for found in (x for x in ranking.columns if x.name in ("sex", "name")):
        codes = pd.factorize(table[found.name])[0][:, None]
        theirs = mutual_info_classif(codes, table["survived"], discrete_features=True)[0]
        row(
            found.name,
            f"{found.nats:.3f}",
            f"{found.p_value:.3f}",
            f"{theirs:.3f}",
            f"{seconds:.1f}",
        )


def independent(rng: np.random.Generator) -> dict[str, tuple]:
    """In each, x and y are independent, given any third."""
    (a, b), z = rng.normal(size=(2, ROWS)), rng.normal(size=(ROWS, 3))
    one, total, group = z[:, 0], z.sum(1) / 3**0.5, rng.integers(4, size=ROWS)
    return {
        "Two continuous columns": (a, b, None),
        "Two of yes or no": (a > 0.5, b > 0, None),
        "30 categories, and counts": (
            rng.integers(30, size=ROWS).astype(str).astype(object) + "a",
            rng.poisson(3, ROWS),
            None,
        ),
        "Given a category": (a + group > 2, b + group, group),
        "Given a number that both follow": (one + a, one + b, one),
        "Given one that both follow closely, in waves": (
            np.sin(3 * one) + a / 3,
            np.sin(3 * one) + b / 3,
            one,
        ),
        "Given one that sets their spread": (np.exp(one) * a, np.exp(one) * b, one),
        "Given three numbers": (total + a, total + b, z),
    }


def false_findings() -> None:
    header(f"{REPEATS:,} repeats of {ROWS} rows", "p below 0.05")
    for name in some(independent(np.random.default_rng(0))):
        found = []
        for seed in range(REPEATS):
            x, y, given = independent(np.random.default_rng(seed))[name]
            found.append(
                ncekit.mutual_information(x, y, seed, method="counts", given=given).p_value
            )
        row(name, f"{np.mean(np.less(found, 0.05)):.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    titanic(parser(__doc__).parse_args().data)
    false_findings()
