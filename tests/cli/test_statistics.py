import numpy as np
import polars as pl
import pytest

import ncekit


@pytest.fixture
def table(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    frame = pl.DataFrame({"a": a, "=b": a + b, "<i>c</i>": b**2, "name": "x"})
    frame.write_csv(tmp_path / "t.csv", separator=";")
    return tmp_path / "t.csv"


def test_fit_score_and_sample(run, table, tmp_path):
    model, scores, samples = (tmp_path / x for x in ("model", "scores.npz", "samples.csv"))
    fit = run("fit", "density", table, "-o", model, "--steps", 5, "--ignore", "name", "--json")
    assert {"steps", "seconds", "skipped", "verdict", "checks", "gain"} <= set(fit.json)
    assert "<i>" not in (model / "report.html").read_text(encoding="utf-8")
    assert "Held out" in run("info", model).out

    assert run("score", model, table, table, "-o", scores, "--json").json["rows"] == 600
    written = np.load(scores)
    assert (written["row"][298:302].tolist(), written["path"][0]) == ([298, 299, 0, 1], str(table))
    np.testing.assert_allclose(
        written["log_density"][:300], ncekit.load(model).score_samples(table)
    )

    assert run("sample", model, "-n", 7, "-o", samples, "--json").json["effective_sample_size"] > 6
    assert pl.read_csv(samples).columns == ["a", "'=b", "<i>c</i>"]
    wrong = run("embed", model, table, "-o", scores)
    assert (wrong.status, "holds a density" in wrong.err) == (2, True)


def test_mi(run, table):
    result = run("mi", table, "--x", "A", "--y", "=b", "--method", "entropy", "--json").json
    assert result["interval"][0] < np.log(2) / 2 < result["interval"][1]
    assert result["saturated"] is False


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("d", "no column 'd'"),
        ("a", "both sides"),
    ],
)
def test_mi_names_a_wrong_column(run, table, x, message):
    result = run("mi", table, "--x", x, "--y", "a")
    assert (result.status, message in result.err) == (2, True)
