"""The commands for outliers, densities and information."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Data,
    Device,
    Encoding,
    Folder,
    Json,
    Seed,
    Strict,
    Table,
)
from ncekit.settings.information import Method


def score(
    model: Folder,
    data: Data,
    /,
    *,
    output: Table,
    encoding: Encoding = "utf-8",
    device: Device = "auto",
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Find outliers: each row's log-density, or each frame's surprise."""
    from ncekit.models import folder, loading
    from ncekit.models.cpc import scoring

    if folder.read(model).kind == "density":
        density = _density(model).set_params(encoding=encoding, strict=strict)
        out.show_written(density._write_scores(data, output), output, json)
    else:
        scored = scoring.write(loading.load_network(model, device), data, output, strict)
        out.show_scored(scored, output, json)


def sample(
    model: Folder,
    /,
    *,
    n: Annotated[int, Parameter(name="-n", help="How many rows.")],
    output: Table,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Draw new rows from a density."""
    size = _density(model)._write_samples(n, seed, output)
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
    encoding: Encoding = "utf-8",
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

    result = measure(*sides_of(read_table(table, encoding=encoding), x, y), method, seed)
    out.show_summary(result.summary, asdict(result), json)


def _density(path: Path) -> Any:
    from ncekit.models import folder, loading

    return loading.restore(folder.read(path).of_kind("density"), "cpu")
