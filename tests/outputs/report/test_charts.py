"""Every chart is drawn to real SVG, by the calls that draw it for users."""

import inspect
import re
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from detectors import detector, whistles
from sounds import write
from stored import STORED

import ncekit
from ncekit.outputs.drawing import GREY, LinePlot, chart

SOURCE = Path(ncekit.__file__).parent


def find_charts():
    """Every function or method that is decorated with `chart`, with its module or class."""
    for file in sorted(SOURCE.rglob("*.py")):
        if "@chart\n" in (text := file.read_text(encoding="utf-8")):
            module = import_module(".".join(file.relative_to(SOURCE.parent).with_suffix("").parts))
            classes = [x for x in vars(module).values() if inspect.isclass(x)]
            for home in (module, *(x for x in classes if x.__module__ == module.__name__)):
                for name in set(re.findall(r"@chart\s+def (\w+)", text)) & set(vars(home)):
                    yield f"{home.__name__}.{name}", (home, name)


CHARTS = dict(sorted(find_charts()))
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
        for key, (home, name) in CHARTS.items():
            patch.setattr(home, name, noting(getattr(home, name), drawings[key]))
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
    assert pages.count("<svg xmlns") == sum(map(len, drawings.values())) > 0


def test_a_learning_curve_puts_its_points_where_its_axes_say():
    plot = LinePlot.of([1, 10, 100], [("a", "red", [0.5, 0.62, 0.9])], ".0%")
    assert plot.places == {"1": 0, "10": 0.5, "100": 1}
    assert (plot.heights["50%"], plot.heights["70%"], plot.heights["90%"]) == (0, 0.5, 1)
    assert plot.lines == [("a", "red", [(0, 0), (0.5, 0.3), (1, 1)])]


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
    assert not shows_data(chart(lambda _, axes: draw(axes))(None))
