"""Choosing a device, every method on CUDA, and the limits of Apple's MPS, which are simulated."""

import threading

import numpy as np
import pandas as pd
import pytest
import torch
from games import Recall
from pictures import stripes
from sounds import RATE, speech
from stored import ANSWERS, CHIRP, STORED
from texts import documents
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ncekit
from ncekit import InputError, InputWarning, losses
from ncekit.cpc import embedding
from ncekit.nn import CPCLoss, NCELinear
from ncekit.nn.recurrent import Recurrent
from ncekit.training.gradient import GradientTask
from ncekit.training.hardware import choose_device

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CLIPS, PIXELS, TEXTS = [speech(1, seed) for seed in range(12)], stripes(40)[0], documents(40)
ROWS = np.random.default_rng(0).normal(size=(1500, 2))
LOG = pd.DataFrame(ROWS.cumsum(0), columns=["flow", "heat"])
OBSERVATION = Recall().reset(seed=0)[0]
# For each kind of training: the model, its settings, its data, and a question for it.
FITS = {
    "sound": (ncekit.CPC, {"rate": RATE}, CLIPS, lambda x: x.transform(CLIPS)),
    "paper": (ncekit.CPC, {"rate": RATE, "preset": "paper"}, CLIPS, lambda x: x.transform(CLIPS)),
    "series": (ncekit.CPC, {}, LOG, lambda x: x.transform(LOG, per="frame")),
    "text": (ncekit.CPC, {"window": 4}, TEXTS, lambda x: x.transform(TEXTS)),
    "lm": (ncekit.LanguageModel, {}, TEXTS, lambda x: x.score_samples(TEXTS)),
    "images": (ncekit.CPC, {}, PIXELS, lambda x: x.transform(PIXELS)),
    "simclr": (ncekit.SimCLR, {}, PIXELS, lambda x: x.transform(PIXELS)),
    "moco": (ncekit.MoCo, {}, PIXELS, lambda x: x.transform(PIXELS)),
    "deep-infomax": (ncekit.DeepInfoMax, {}, PIXELS, lambda x: x.transform(PIXELS)),
    "density": (ncekit.Density, {"noise": "gaussian"}, ROWS, lambda x: x.score_samples(ROWS)),
    "agent": (ncekit.Agent, {}, Recall, lambda x: x.act(OBSERVATION)[1][0]),
}


class LikeMps(TorchDispatchMode):
    """Refuses float64 and random integers of over 32 bits, in tensors on this type of device."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.device.type == self.device:
                assert x.dtype != torch.float64, operator
                assert "randint" not in str(operator) or (x < 2**31).all(), operator
        return result


@pytest.fixture
def as_mps(monkeypatch):
    """Every tensor says that it is on MPS."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)


@pytest.fixture
def broken_accelerator(monkeypatch):
    """One that PyTorch lists, but that can't give a result."""
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))


def test_auto_falls_back_to_the_cpu_and_says_why(broken_accelerator):
    with pytest.warns(InputWarning, match=r"'meta' isn't available here \(.+\), so the CPU is"):
        model = ncekit.load(STORED / "format-1/cpc")
    assert model.module_.mean.device == torch.device("cpu")


@pytest.mark.parametrize("name", ["meta", "cuda:99", "gpu"])
def test_a_named_device_that_cannot_run_is_refused(name):
    with pytest.raises(InputError, match=rf"'{name}' isn't available here \(.+\). Use cpu"):
        choose_device(name)


@pytest.mark.parametrize("features", ["c", "z"])
def test_a_gpu_embeds_from_the_calling_thread_alone(features, request, monkeypatch):
    model, threads = ncekit.load(STORED / "format-1/cpc", device="cpu"), set()
    monkeypatch.setattr(embedding, "JOB_NUMBERS", 30 * 256)
    clips = [CHIRP[:2000], np.tile(CHIRP, 3), CHIRP[:1000]]
    expected = model.transform(clips, features=features)
    request.getfixturevalue("as_mps")
    with register_module_forward_hook(lambda *_: threads.add(threading.current_thread())):
        np.testing.assert_allclose(model.transform(clips, features=features), expected, atol=1e-5)
    assert threads == {threading.current_thread()} and torch.is_grad_enabled()


def test_the_losses_keep_within_the_types_of_mps(route, as_mps):
    a, b = torch.randn(2, 40, 8, requires_grad=True)
    head, ahead, stats = NCELinear(8, 50, num_noise=5), CPCLoss(8, 8, 2), losses.Stats()
    with LikeMps("cpu"):
        values = [
            losses.info_nce(a, b, symmetric=True, stats=stats),
            losses.nt_xent(a, b),
            head(a, torch.arange(40)),
            head.log_prob(a, torch.arange(40)).sum(),
            ahead(a.view(4, 10, 8), b.view(4, 10, 8), stats=stats),
        ]
        sum(values).backward()
        assert 0 <= stats.accuracy <= 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(FITS.keys() - {"agent"}))
def test_each_objective_keeps_within_the_types_of_mps(name, as_mps, monkeypatch):
    class Checked(Exception):
        pass

    def checked(task, batch, loss=GradientTask._loss):
        with LikeMps("cpu"):
            value = loss(task, batch)
            if not task.objective.training:
                return value
            value.backward()
        assert all(x.dtype != torch.float64 for x in (*batch, *task.objective.buffers()))
        raise Checked

    monkeypatch.setattr(GradientTask, "_loss", checked)
    model, settings, data, _ = FITS[name]
    with pytest.raises(Checked):
        model(steps=1, width=16, batch_size=4, device="cpu", **settings).fit(data)


def task_of(objective, **options):
    batch = [torch.randn(2, 5, 3)]
    return GradientTask(objective, lambda _: batch, [batch], learning_rate=0.1, seed=0, **options)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.Linear(3, 4), nn.Linear(4, 1)
        self.context = Recurrent(nn.LSTM, 4, 4, 0, 1)

    def forward(self, x):
        return 100 * self.after(self.context(self.before(x))[0]).float().square().mean()


def test_gradients_are_clipped_on_a_device_with_no_foreach_kernels(monkeypatch):
    """PyTorch's own check gives the CPU the answer that it has for MPS."""
    supported = _foreach_utils._device_has_foreach_support(torch.device("mps"))
    for module in (_foreach_utils, nn.utils.clip_grad):
        monkeypatch.setattr(module, "_device_has_foreach_support", lambda _: supported)
    assert "mps" in _foreach_utils._get_fused_kernels_supported_devices()
    (task := task_of(Remembering())).step(0, 0.0)
    assert nn.utils.get_total_norm([x.grad for x in task.parameters]) == pytest.approx(1)


def test_on_a_gpu_an_lstm_is_outside_autocast_and_the_other_layers_inside(as_mps):
    objective, types = Remembering(), {}

    def record(layer, inputs, output):
        types[layer] = (output[0].dtype, torch.is_autocast_enabled("cpu"))

    layers = objective.before, objective.context.cell, objective.after
    for layer in layers:
        layer.register_forward_hook(record)
    task_of(objective, precision="bf16").validate()
    inside, outside = (torch.bfloat16, True), (torch.float32, False)
    assert [types[x] for x in layers] == [inside, outside, inside]
    assert not torch.is_autocast_enabled("cpu") and not layers[1]._forward_pre_hooks


@pytest.mark.parametrize("name", ["cpc", "paper", "detector"])
def test_an_export_is_checked_on_the_cpu(name, tmp_path, monkeypatch):
    """The model's weights round as TF32 does, until they are moved to the CPU."""

    def rounded(module, inputs, output):
        return output.half().float() * 1.002 if getattr(module, "on_gpu", False) else output

    def moved(module):
        for part in module.modules():
            part.on_gpu = False
        return module

    model = ncekit.load(STORED / "format-1" / name, device="cpu")
    network = model.module_
    network.encoder.on_gpu = True
    monkeypatch.setattr(torch.nn.Module, "cpu", moved)
    with register_module_forward_hook(rounded):
        assert model.export(tmp_path / "model.onnx").difference < 1e-5
    assert network.encoder.on_gpu


@needs_gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", FITS)
def test_a_model_trained_on_a_gpu_gives_the_same_on_a_cpu(name, precision, hasty, tmp_path):
    kind, settings, data, ask = FITS[name]
    settings = settings | ({} if name == "agent" else {"precision": precision})
    with LikeMps("cuda"):
        model = kind(steps=4, width=32, device="cuda", **settings).fit(data, output=tmp_path)
        answer = ask(model)
    assert model._fitted.metrics.hardware.startswith("cuda")
    for device in ("cpu", "cuda"):
        loaded = ncekit.load(tmp_path, device=device)
        np.testing.assert_allclose(ask(loaded), answer, rtol=1e-3, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("path", sorted(STORED.glob("format-*/*")), ids=lambda path: path.name)
def test_a_stored_model_gives_the_same_on_a_gpu(path):
    on_gpu, on_cpu = (ANSWERS[path.name](ncekit.load(path, device=x)) for x in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize("name", ["cpc", "paper", "series", "detector", "simclr", "image-cpc"])
def test_a_model_on_a_gpu_is_exported_whatever_tf32_is_set_to(name, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    model = ncekit.load(STORED / "format-1" / name, device="cuda")
    assert model.export(tmp_path / "model.onnx").difference < 1e-4
    assert next(model.module_.parameters()).is_cuda
