"""The commands for samples and for information."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ncekit.cli import output as out
from ncekit.cli.flags import (
    Folder,
    Json,
    Overwrite,
    Reading,
    Seed,
    Table,
)
from ncekit.data.options import DEFAULT_OPTIONS
from ncekit.nce.settings import InformationMethod

if TYPE_CHECKING:
    from ncekit.nce.information.measure import ColumnInformation

BAR = 24


def sample(
    model: Folder,
    /,
    *,
    n: Annotated[int, Parameter(name="-n", help="How many rows.")],
    output: Table,
    prompt: str = "",
    temperature: float = 1.0,
    seed: Seed = 0,
    overwrite: Overwrite = False,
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
    from ncekit import loading
    from ncekit.errors import InputError
    from ncekit.outputs import folder

    fitted = loading.restore(stored := folder.read(model).holding("density", "lm"), "cpu")
    if stored.inside == "lm":
        fitted._write_samples(n, seed, output, overwrite, prompt=prompt, temperature=temperature)
        out.show_summary(f"Wrote {n:,} lines to {output}.", {"rows": n}, json)
        return
    if prompt or temperature != 1:
        raise InputError("--prompt and --temperature are for a language model. Drop them.")
    size = fitted._write_samples(n, seed, output, overwrite)
    summary = f"Wrote {n:,} rows to {output}. Their effective sample size is {size:,.0f}."
    out.show_summary(summary, {"rows": n, "effective_sample_size": size}, json)


def mi(
    table: Path,
    /,
    *,
    y: str,
    x: str | None = None,
    given: str | None = None,
    method: InformationMethod = "auto",
    chart: Path | None = None,
    seed: Seed = 0,
    reading: Reading = DEFAULT_OPTIONS,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Measure the mutual information between two sets of columns, or rank all by what they tell.

    Parameters
    ----------
    table
        CSV, TSV, xlsx, Parquet or .npy, with a pair in each row. It may be a time series.
    y
        Columns of numbers or words, as A,B.
    x
        Other columns, as C,D. Without it, every other column is measured alone, and ranked.
    given
        Columns to hold fixed. The result is then what x tells of y beyond what these do.
    method
        auto counts where at most one column is continuous, or with --given one on each side.
        Otherwise it is an InfoNCE bound or, near that bound's cap, a difference of entropies.
    chart
        Without --x: a .png, .svg or .pdf file to draw the ranking in.
    """
    from ncekit.data.tables import read_table
    from ncekit.errors import InputError
    from ncekit.nce.information.measure import measure_columns, rank_columns
    from ncekit.outputs.report import figures

    if x is not None and chart:
        raise InputError("--chart draws the ranking of all columns. Drop it, or drop --x.")
    if x is None and method not in ("auto", "counts"):
        raise InputError(f"Columns are ranked by counts. To use {method}, name some with --x.")
    figures.claim_picture(chart, overwrite)
    content = read_table(table, options=reading)
    if x is not None:
        result = measure_columns(content, x, y, given, method, seed)
        out.show_summary(result.summary, asdict(result), json)
        return
    ranking = rank_columns(content, y, given=given, seed=seed)
    if chart:
        ranking.plot(chart, overwrite=overwrite)
    if not json:
        _list(ranking.columns)
    out.show_summary(ranking.summary + f" Wrote {chart}." * bool(chart), asdict(ranking), json)


def _list(columns: "list[ColumnInformation]") -> None:
    width = min(30, max(6, *(len(x.name) for x in columns)))
    out.say(lead=f"  {'column':<{width}}   nats  95% interval         p     rows")
    for x in columns:
        bar = "#" * round(BAR * x.nats / max(columns[0].nats, 0.01))
        figures = "{:.3f}  {:.3f} to {:.3f}   ".format(x.nats, *x.interval)
        figures += f"{x.p_value:.3f}{x.pairs:>9,}  {bar}"
        out.say(lead=f"  {x.name:<{width}}  {x.note or figures}".rstrip())
    out.say()
