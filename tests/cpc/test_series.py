import numpy as np
import pandas as pd
import polars as pl
import pytest
import shortcuts
from scipy.signal import lfilter

import ncekit
from ncekit import InputError

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")
SMALL = {"width": 48, "batch_size": 16, "device": "cpu", "precision": "fp32"}


def machine(rows, seed=0, pace=1.0):
    """Two channels that repeat a lopsided cycle of about 25 rows."""
    rng = np.random.default_rng(seed)
    phase = np.cumsum(pace * (0.25 + 0.02 * rng.normal(size=rows)))
    clean = np.stack([np.sin(phase) + 0.5 * np.sin(2 * phase), np.tanh(3 * np.cos(phase))], 1)
    return clean + 0.05 * rng.normal(size=clean.shape) + [0, 500]


def log(values, start="2024-05-01", **columns):
    times = pd.date_range(start, periods=len(values), freq="1min")
    return pd.DataFrame({"when": times, "flow": values[:, 0], "heat": values[:, 1], **columns})


@pytest.fixture(scope="module")
def fitted():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.take(shortcuts.HASTY_BUT_CALIBRATED, patch.setattr)
        return ncekit.CPC(steps=100, **SMALL).fit(log(machine(8000)))


def test_a_cycle_of_changing_pace_is_learned(no_monitor):
    paces = np.random.default_rng(0).uniform(0.6, 3, 60)
    series = [machine(200, n, pace) for n, pace in enumerate(paces)]
    assert ncekit.CPC(kind="series", steps=300, **SMALL).fit(series).verdict_.outcome == "learned"


def test_the_model_comes_back(fitted, tmp_path):
    assert fitted.rate_ == 1 / 60
    fitted.save(tmp_path / "m")
    loaded, new = ncekit.load(tmp_path / "m"), log(machine(300, 1))
    np.testing.assert_array_equal(loaded.transform(new), fitted.transform(new))
    np.testing.assert_array_equal(loaded.surprise(new), fitted.surprise(new))


@pytest.mark.parametrize("kind", ["white", "walk", "colours"])
def test_noise_is_never_learned(kind, no_monitor):
    rng = np.random.default_rng(0)
    poles = {"white": [0] * 40, "walk": [1] * 40, "colours": rng.uniform(-0.95, 0.95, 40)}[kind]
    series = [lfilter([1], [1, -pole], rng.normal(size=(500, 2)), axis=0) for pole in poles]
    assert ncekit.CPC(kind="series", steps=100, **SMALL).fit(series).verdict_.outcome != "learned"


def test_columns_match_by_name_and_every_form_gives_the_same(fitted, tmp_path):
    frame = log(values := machine(300, 1))
    frame.to_csv(tmp_path / "a.csv", index=False)
    np.save(tmp_path / "a.npy", values)
    forms = [frame[["heat", "when", "flow"]].assign(more=1.5), frame.set_index("when"), values]
    for form in (
        *forms,
        values[None],
        tmp_path / "a.csv",
        tmp_path / "a.npy",
        pl.from_pandas(frame),
    ):
        np.testing.assert_allclose(fitted.transform(form), fitted.transform(frame), atol=1e-5)
    with pytest.raises(InputError, match="no column 'heat'"):
        fitted.transform(frame.drop(columns="heat"))
    with pytest.raises(InputError, match="3 channels, and the model has 2"):
        fitted.transform(np.ones((50, 3)))


def test_nothing_crosses_a_gap(fitted, tmp_path):
    after = log(machine(200, 2), "2034-05-01")
    both = pd.concat([log(machine(200, 1)), after])
    alone = fitted.transform(after, per="frame")
    np.testing.assert_allclose(fitted.transform(both, per="frame")[-len(alone) :], alone, atol=1e-5)
    fitted.embed(both, tmp_path / "w.npz", per="window", window=3600)
    windows = np.load(tmp_path / "w.npz")
    assert windows["timestamp"].astype("M8[h]").astype(str)[[2, 3]].tolist() == [
        "2024-05-01T02",
        "2034-05-01T00",
    ]
    assert len(windows["start"]) == 6 and len(fitted.transform(both)) == 1


def test_features_never_see_the_future(fitted):
    a, b = machine(200, 1), np.r_[machine(200, 1)[:100], machine(100, 2)]
    a, b = (fitted.transform(x, per="frame") for x in (a, b))
    np.testing.assert_allclose(a[: len(a) // 2 - 1], b[: len(a) // 2 - 1], atol=1e-6)


@pytest.mark.parametrize("fault", ["spike", "level", "stuck", "rhythm"])
def test_each_fault_stands_out(fault, fitted, no_gallery, tmp_path):
    values, inside = machine(3000, 5), slice(2000, 2001 if fault == "spike" else 2200)
    if fault == "stuck":
        values[inside, 0] = values[2000, 0]
    elif fault == "rhythm":
        values[inside] = machine(200, 6, pace=1.6)
    else:
        values[inside, 0] += 4 if fault == "spike" else 2
    first = fitted.write_surprise(log(values), tmp_path / "s.parquet").stretches[0]
    assert 1990 < first.start / 60 < 2040 and first.end / 60 >= inside.stop - 20
    scores = pl.read_parquet(tmp_path / "s.parquet").with_columns(row=pl.col("time") / 60)
    within = scores.filter(pl.col("row").is_between(2000, inside.stop + 1))["surprise"]
    normal = scores.filter(pl.col("row") < 1990)["surprise"]
    assert (within.max() if fault == "spike" else within.median()) > normal.quantile(0.999)


def test_surprise_is_calibrated_on_new_normal_data(fitted):
    surprise = fitted.surprise(machine(20_000, 9))
    for share in (0.5, 0.1, 0.02):
        assert share / 2.5 < np.mean(surprise > -np.log(share)) < share * 2.5


def test_the_start_of_a_normal_recording_is_no_surprise(fitted):
    starts = np.array([fitted.surprise(machine(200, n)[n:][:150]) for n in range(40)])
    assert starts.mean(0).max() < 2.3


def test_labels_inside_a_log_or_beside_it_with_dates(fitted, tmp_path):
    paces = np.tile([1.0, 1.6], 8)
    values = np.concatenate([machine(150, n, pace) for n, pace in enumerate(paces)])
    frame = log(values, mode=np.where(paces.repeat(150) > 1, "fast", "slow"))
    frame.to_csv(tmp_path / "log.csv", index=False)
    starts = frame[::150].assign(path=tmp_path / "log.csv").rename(columns={"when": "start"})
    table = starts.assign(end=starts.start + pd.Timedelta("150min"))
    inside, beside = (
        ncekit.probe(fitted, x, "mode", per="window") for x in (tmp_path / "log.csv", table)
    )
    assert inside.value == beside.value > 0.9
    assert np.mean(inside.classifier.predict(machine(900, 77, 1.6)) == "fast") > 0.8
    with pytest.raises(InputError, match="one of the model's channels"):
        ncekit.probe(fitted, frame, "Heat")


def test_the_main_job_on_24_point_cases(run, hasty, tmp_path):
    cases = [machine(24, n, 1 + 2 * (n % 2)) for n in range(80)]
    lines = (
        ":".join(",".join(map(str, x)) for x in case.T) + f":c{n % 2}"
        for n, case in enumerate(cases)
    )
    (path := tmp_path / "x.ts").write_text("@classLabel true c0 c1\n@data\n" + "\n".join(lines))
    model, classifier, output = (tmp_path / x for x in ("m", "c", "p.csv"))
    assert run("fit", "cpc", path, "-o", model, "--steps", 20, "--width", 32).status == 0
    assert (
        run("probe", model, path, "--target", "label", "-o", classifier, "--json").json["value"]
        > 0.9
    )
    run("predict", classifier, path, "-o", output)
    assert pl.read_csv(output).select("recording", "label").rows() == [
        (n, f"c{n % 2}") for n in range(80)
    ]

    labels = pl.DataFrame(
        {"path": "x.ts", "recording": range(79, 39, -1), "y": ["odd", "even"] * 20}
    )
    labels.write_csv(table := tmp_path / "labels.csv")
    assert run("probe", model, table, "--target", "y", "--json").json["value"] > 0.9
    labels.drop("recording").write_csv(table)
    assert "recording column" in run("probe", model, table, "--target", "y").err
    assert run("score", model, path, "-o", output, "--json").json["rows"] == 80 * 24


def test_constant_and_empty_channels_give_no_nan(hasty):
    values = np.c_[machine(2000), np.full(2000, 3.3), np.full(2000, np.nan)]
    with pytest.warns(ncekit.InputWarning, match="never change.*2, 3"):
        model = ncekit.CPC(kind="series", steps=3, **SMALL).fit(values)
    assert np.isfinite(model.transform(values)).all() and np.isfinite(model.surprise(values)).all()
