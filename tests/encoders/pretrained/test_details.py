"""Among photos that are alike, DINOv2's features are those of the unusual patches."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.linalg import fractional_matrix_power
from scipy.stats import zscore
from tiny_models import MEAN, STD, states_of

import ncekit
from ncekit.encoders.pretrained import images
from ncekit.encoders.pretrained.network import PretrainedNetwork

pytestmark = pytest.mark.usefixtures("hasty", "sketchy")


def write_tiles(folder, count=24, side=32):
    """Write grey tiles, of which every second has a red spot somewhere. Return their pixels."""
    rng = np.random.default_rng(0)
    pixels = rng.normal(128, 4, (count, 32, 32, 3)).astype(np.uint8)
    for number, tile in enumerate(pixels):
        if number % 2:
            row, column = 8 * rng.integers(4, size=2)
            tile[row : row + 8, column : column + 8] = (255, 0, 0)
        (home := folder / ("good", "spotted")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(tile).resize((side, side)).save(home / f"{number:02}.png")
    return pixels


def test_details_are_the_default_and_are_cached_stored_and_exported(
    tiny, tmp_path, run, kept, monkeypatch
):
    pixels, source = write_tiles(photos := tmp_path / "photos"), f"hf:{tiny('dinov2')}"
    result = ncekit.label(photos, photos, pretrained=source, minutes=0, output=tmp_path / "out")
    assert (result.kept, result.layer) == (source, "details of layer 2")
    np.save(tmp_path / "tiles.npy", pixels)
    classifier = tmp_path / "out/classifier"
    with monkeypatch.context() as patch:
        patch.setattr(PretrainedNetwork, "__call__", None)
        assert run("predict", classifier, photos, "-o", tmp_path / "cached.csv").status == 0
    shutil.rmtree(kept)
    run("embed", classifier, tmp_path / "tiles.npy", "-o", tmp_path / "features.npz")

    given = torch.tensor((pixels / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    patches = zscore(states_of(tiny("dinov2"), pixel_values=given)[2][:, 1:].numpy(), 2)
    covariance = np.cov(patches.reshape(-1, 8).T)
    shrunk = covariance + np.trace(covariance) / 8 * np.eye(8)
    white = (patches - patches.mean((0, 1))) @ fractional_matrix_power(shrunk, -0.5)
    expected = [np.average(x, 0, np.linalg.norm(x, axis=1) ** 12) for x in white]
    np.testing.assert_allclose(np.load(tmp_path / "features.npz")["embedding"], expected, atol=0.02)

    (loaded := ncekit.load(classifier)).export(graph := tmp_path / "classifier.onnx")
    inputs = {"images": pixels[:5].transpose(0, 3, 1, 2).astype("f4") / 255}
    [got] = onnxruntime.InferenceSession(graph).run(None, inputs)
    np.testing.assert_allclose(got, loaded.predict_proba(pixels[:5]), atol=2e-2)


@pytest.mark.parametrize(("count", "varied"), [(12, images.VARIED), (24, 0)])
def test_few_or_varied_photos_get_no_details(tiny, tmp_path, monkeypatch, count, varied):
    monkeypatch.setattr(images, "VARIED", varied)
    write_tiles(tmp_path, count)
    assert ncekit.probe(f"hf:{tiny('dinov2')}", tmp_path).layer.startswith("layer")
