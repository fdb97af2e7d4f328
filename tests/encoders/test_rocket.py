import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sounds import speech, write

import ncekit
from ncekit.encoders.rocket import Kernels, span_of
from ncekit.evaluation import linear

pytestmark = pytest.mark.filterwarnings("ignore::ncekit.InputWarning")


def test_a_feature_is_the_share_of_a_dilated_convolution_above_a_quantile():
    rng, span = np.random.default_rng(0), span_of(3, 4)
    samples = rng.normal(size=(3000, 2)).astype("f4")
    frames = torch.from_numpy(samples).unfold(0, span, 3).mT.flatten(1)
    (layer := Kernels(2, 3, 4)).fit(frames, rng)
    shares = layer(frames).mean(0).view(layer.biases.shape)
    for number, dilation in enumerate([1, 1, 2, 3, 4]):
        taps = layer.kernels[number, :, 17].view(9, 2).numpy()
        is_mean = (taps == taps[0]).all()
        assert sorted(np.sign(taps.sum(1))) == [-1] * 6 + [1] * 3 if number else is_mean
        spread = np.kron(taps[::-1].T, np.eye(dilation)[0])
        output = sum(lfilter(spread[n], 1, samples[:, n]) for n in range(2))[span - 3 :]
        expected = (output[:, None] > layer.biases[number, :, 17].numpy() + 0.5).mean(0)
        np.testing.assert_allclose(shares[number, :, 17], expected, atol=0.01)
    np.testing.assert_allclose(np.quantile(shares, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)


@pytest.mark.parametrize("rows", [20, 90])
def test_its_ridge_is_scikit_learns(rows):
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (rows, 80)).astype("f4"), rng.normal(size=rows)
    standard = StandardScaler().fit_transform(x[:, :40])
    expected = Ridge(40 * linear.RIDGE_PENALTY).fit(standard, y).predict(standard)
    np.testing.assert_allclose(linear.fit_ridge(x, y, True, 40).predict(x), expected, atol=1e-3)


def test_label_keeps_it_where_only_a_shape_tells_and_it_streams_and_exports(tmp_path, hasty):
    """A rising saw and a falling one have the same levels and the same sizes of steps."""
    rng, sides = np.random.default_rng(0), np.arange(30) % 2
    saws = (np.arange(48) + rng.integers(12, size=(30, 1))) % 12 / 6 - 1
    cases = (saws * (2 * sides[:, None] - 1) + rng.normal(0, 0.1, saws.shape))[..., None]
    np.save(file := tmp_path / "a.npy", cases)
    labels = pd.DataFrame({"path": str(file), "recording": range(30), "label": sides})[:16]
    result = ncekit.label(file, labels, minutes=0, output=tmp_path / "out")
    assert result.kept == "rocket" and result.predictions["label"].to_pylist() == sides.tolist()
    classifier = ncekit.load(tmp_path / "out/classifier")
    for stream in (classifier.stream(), classifier.stream(engine="onnx")):
        rows = np.concatenate([*map(stream.push, np.split(cases[0], [5, 6, 30])), stream.flush()])
        np.testing.assert_allclose(rows[-1], classifier.predict_proba(cases[:1])[0], atol=1e-4)
    assert classifier.export(tmp_path / "a.onnx").difference < 1e-4


def test_it_is_only_for_series(tmp_path):
    with pytest.raises(ncekit.InputError, match="is for series"):
        ncekit.load("rocket").transform(write(tmp_path / "a.wav", speech(1)))
