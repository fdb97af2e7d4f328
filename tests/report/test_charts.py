"""Every chart is drawn to real SVG, by the calls that draw it for users."""

import inspect
import pkgutil
import re
from importlib import import_module
from xml.etree import ElementTree

import numpy as np
import pytest
from detectors import detector, whistles
from sounds import write
from stored import STORED

import ncekit
import ncekit.outputs.report
from ncekit.outputs.report.svg import GREY, chart

MODULES = [
    import_module(module.name)
    for module in pkgutil.walk_packages(ncekit.outputs.report.__path__, "ncekit.outputs.report.")
]
# A chart is a public function that draws on the axes that it is given first.
CHARTS = {
    f"{module.__name__.removeprefix('ncekit.outputs.report.')}.{name}": (module, name)
    for module in MODULES
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__
    and not name.startswith("_")
    and next(iter(inspect.signature(function).parameters), None) == "axes"
}
MODELS = ["agent", "classifier", "density", "detector", "lm", "simclr", "word2vec"]


def shows_data(svg):
    """Whether a marker, line or area lies within the axes. Grey ones are only guides."""
    clipped = (x for x in ElementTree.fromstring(svg).iter() if x.get("clip-path"))
    shapes = (x for group in clipped for x in group.iter() if GREY not in x.get("style", ""))
    return any(x.tag.endswith("}use") or re.search("[LC] ", x.get("d", "")) for x in shapes)


def text_in(svg):
    return [x.text for x in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Each chart's drawings, and the pages that the stored models write."""
    folder, drawings = tmp_path_factory.mktemp("pages"), {key: [] for key in CHARTS}

    def noting(draw, found):
        def noted(*arguments, **options):
            found.append(draw(*arguments, **options))
            return found[-1]

        return noted

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NCEKIT_CACHE", str(folder / "cache"))
        for key, (module, name) in CHARTS.items():
            patch.setattr(module, name, noting(getattr(module, name), drawings[key]))
        for name in MODELS:
            ncekit.load(STORED / "format-1" / name).save(folder / name)
        series = np.random.default_rng(0).normal(0, 0.5, (200, 2))
        series[100:110] += 9
        ncekit.load(STORED / "format-1/series").write_surprise(series, folder / "surprise.csv")
        sound = write(folder / "20240531_053000.wav", whistles(2, [(0.5, "owl")]))
        ncekit.count(detector(), sound, folder / "counts.csv")
    return drawings, "".join(x.read_text(encoding="utf-8") for x in folder.rglob("*.html"))


@pytest.mark.parametrize("name", CHARTS)
def test_a_chart_is_drawn_with_data_and_labels_and_reaches_its_page(drawn, name):
    drawings, pages = drawn
    assert drawings[name], "No page here draws this chart. Add a call that does to `drawn`."
    for svg in drawings[name]:
        assert shows_data(svg) and text_in(svg)
        assert svg in pages


def test_every_drawing_in_the_pages_is_from_a_chart_that_was_found(drawn):
    drawings, pages = drawn
    assert pages.count("<svg") == sum(map(len, drawings.values())) > 0


@pytest.mark.parametrize(
    "draw",
    [
        lambda axes: None,
        lambda axes: axes.plot([], [], "o-"),
        lambda axes: axes.plot([0, 1], [np.nan, np.nan], "o-"),
        lambda axes: axes.axhline(0.5, color=GREY),
    ],
)
def test_a_chart_with_no_data_is_noticed(draw):
    assert not shows_data(chart(draw)())
