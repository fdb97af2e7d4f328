"""Masks beside photos aren't items."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from pictures import stripes
from PIL import Image

import ncekit
from ncekit import InputWarning

pytestmark = pytest.mark.usefixtures("hasty", "sketchy")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(pattern, flat=False, count=6):
    """Write photos or flat blobs under `data`, and return their paths."""
    paths = [Path("data", pattern.format(n)) for n in range(count)]
    for n, (path, pixels) in enumerate(
        zip(paths, stripes(count, seed=len(pattern))[0], strict=True)
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        blob = np.hypot(*np.mgrid[-16:16, -16:16]) < n
        Image.fromarray(np.uint8(255 * blob) if flat else pixels).save(path)
    return list(map(str, paths))


def embedded(run, *data):
    result = run("embed", "classic", *data, "-o", "features.npz")
    return sorted(np.load("features.npz")["path"]), result.err


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}.jpg", "{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.jpg", "Mask-{}.bmp"),
        ("{}.jpg", "masks/{}.png"),
        ("images/train/{}.png", "train_masks/a/{}.png"),
        ("test/crack/{}.png", "ground_truth/crack/{}_mask.png"),
    ],
)
def test_masks_are_left_out_and_counted_unless_they_are_named(run, photo, mask):
    photos, masks = write_images(photo), write_images(mask, flat=True)
    found, said = embedded(run, "data")
    assert found == photos and "6 of the 12 images as masks" in said and masks[0] in said
    assert embedded(run, "data", *masks)[0] == sorted(photos + masks)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("{}.jpg", False), ("{}.png", False)),
        (("bare/{}.png", False), ("mask/{}.png", False)),
        (("cape/{}.png", True), ("mask/{}.png", True)),
        (("photo/{}.png", False), ("drawing/{}.png", True)),
    ],
    ids=["two formats", "photos of masks", "drawings of masks", "classes that share names"],
)
def test_what_only_resembles_a_mask_is_kept(run, one, other):
    paths = write_images(*one) + write_images(*other)
    assert embedded(run, "data") == (sorted(paths), "")


def test_masks_are_no_class_and_are_not_labelled_inspected_or_trained_on():
    photos = write_images("a/{}.jpg", count=10) + write_images("bb/{}.jpg", count=10)
    write_images("masks/{}.png", flat=True, count=10)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        result = ncekit.label("data", "data", minutes=0, no_pretrained=True)
        assert [x.path for x in ncekit.inspect("data").files] == photos
        fits = [ncekit.SimCLR(steps=1, width=8).fit(x) for x in ("data", photos)]
    assert result.predictions["path"].to_pylist() == photos
    assert [*result.classifier.classes_] == ["a", "bb"]
    np.testing.assert_array_equal(*(x.transform(photos[:2]) for x in fits))
