"""Generated tables with the names and columns of the public ones that the docs analyse."""

import numpy as np
import pandas as pd


def write_tables(folder, rng, count=150):
    def words(*levels):
        return rng.choice(levels, count)

    def numbers(*names):
        return {name: rng.random(count).round(3) for name in names}

    tables = {
        "Mroz": {
            "lfp": words("no", "yes"),
            "wc": words("no", "yes"),
            **numbers("k5", "age", "inc"),
        },
        "bioChemists": {"art": rng.poisson(2, count), "fem": words("Men", "Women")}
        | numbers("kid5", "ment"),
        "lsat6": {f"Q{n}": words(0, 1) for n in (1, 2, 3)},
        "titanic": {"survived": words(0, 1), "sex": words("male", "female"), "pclass": words(1, 2)}
        | numbers("fare"),
    }
    acids = {
        f"{x} acid{'ity' * (x != 'citric')}": np.abs(rng.normal(size=count))
        for x in ("citric", "volatile", "fixed")
    }
    pd.DataFrame(acids).assign(quality=words(4, 5)).to_csv(
        folder / "winequality-red.csv", index=False
    )
    for name, columns in tables.items():
        table = pd.DataFrame(columns, 1 + np.arange(count))
        table.to_csv(folder / f"{name}.csv", index=name != "titanic", index_label="rownames")
    cells = pd.DataFrame({**numbers("x", "y"), "on": words(0, 1)})
    cells.to_csv(folder / "amacrine.txt", sep=" ", index=False)
