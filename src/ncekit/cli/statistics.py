"""The commands for samples and for information."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Folder,
    Json,
    Reading,
    Seed,
    Table,
)
from ncekit.settings.information import Method
from ncekit.settings.tables import DEFAULT_OPTIONS


def sample(
    model: Folder,
    /,
    *,
    n: Annotated[int, Parameter(name="-n", help="How many rows.")],
    output: Table,
    prompt: str = "",
    temperature: float = 1.0,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Draw new rows from a density, or new lines from a language model.

    Parameters
    ----------
    prompt
        Words for each line to begin with. Lines can also go to a .txt file.
    temperature
        Below 1, the lines are more usual.
    """
    from ncekit import folder, loading
    from ncekit.errors import InputError

    own = loading.restore(stored := folder.read(model).holding("density", "lm"), "cpu")
    if stored.inside == "lm":
        own._write_samples(n, seed, output, prompt=prompt, temperature=temperature)
        out.show_summary(f"Wrote {n:,} lines to {output}.", {"rows": n}, json)
        return
    if prompt or temperature != 1:
        raise InputError("--prompt and --temperature are for a language model. Drop them.")
    size = own._write_samples(n, seed, output)
    summary = f"Wrote {n:,} rows to {output}. Their effective sample size is {size:,.0f}."
    out.show_summary(summary, {"rows": n, "effective_sample_size": size}, json)


def mi(
    table: Path,
    /,
    *,
    x: str,
    y: str,
    method: Method = "auto",
    seed: Seed = 0,
    reading: Reading = DEFAULT_OPTIONS,
    json: Json = False,
) -> None:
    """Measure the mutual information between two sets of columns.

    Parameters
    ----------
    table
        CSV, TSV, xlsx, Parquet or .npy, with one independent pair in each row.
    x
        Columns, as A,B.
    y
        Other columns, as C,D.
    method
        auto is an InfoNCE bound or, near that bound's cap, a difference of fitted entropies.
    """
    from ncekit.data.tables import read_table
    from ncekit.inference.information import measure
    from ncekit.inference.pairs import sides_of

    result = measure(*sides_of(read_table(table, options=reading), x, y), method, seed)
    out.show_summary(result.summary, asdict(result), json)
