"""Checks each row of docs/switching.md against the library that it names.

In an environment of its own, with ncekit installed:

    pip install info-nce-pytorch lightly pytorch-metric-learning open_clip_torch tensorflow-cpu
"""

import re
from importlib.metadata import version
from pathlib import Path

import lightly.loss
import numpy as np
import tensorflow as tf
import torch
from common import header, row
from info_nce import InfoNCE
from open_clip.loss import ClipLoss
from pytorch_metric_learning.losses import NTXentLoss, SelfSupervisedLoss, SupConLoss

from ncekit import losses

PAGE = Path(__file__).parents[1] / "docs" / "switching.md"
PEERS = [InfoNCE, ClipLoss, NTXentLoss, SelfSupervisedLoss, SupConLoss, lightly, torch]
NAMES = {x.__name__: x for x in PEERS} | {"tf": tf} | vars(losses)
PACKAGES = {"open_clip": "open_clip_torch", "TensorFlow": "tensorflow-cpu"}

rng, N = np.random.default_rng(0), 400
SHAPES = {"shared": (50, 16), "each": (N, 5, 16), "weight": (30, 16), "bias": 30}
NUMBERS = {x: rng.normal(size=SHAPES.get(x, (N, 16))) for x in [*"qkab", *SHAPES]}
NUMBERS["logit_scale"] = np.array(2.0)
shares = rng.dirichlet(np.ones(30))
FIXED = {x: rng.choice(30, n, p=shares) for x, n in (("labels", N), ("targets", N), ("noise", 350))}
FIXED["log_q"] = np.log(shares)


def by_torch(call: str) -> list[np.ndarray]:
    inputs = {name: torch.tensor(x, requires_grad=True) for name, x in NUMBERS.items()}
    value = eval(call, NAMES | inputs | {name: torch.tensor(x) for name, x in FIXED.items()})
    gradients = torch.autograd.grad(value.sum(), list(inputs.values()), materialize_grads=True)
    return [x.detach().numpy() for x in (value, *gradients)]


def by_tensorflow(call: str) -> list[np.ndarray]:
    inputs = {name: tf.constant(x, tf.float32) for name, x in NUMBERS.items()}
    expected = (len(FIXED["noise"]) * shares).astype(np.float32)
    sampled = (FIXED["noise"], expected[FIXED["targets"], None], expected[FIXED["noise"]])
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        value = eval(call, NAMES | inputs | FIXED | {"sampled": sampled})
    gradients = tape.gradient(value, list(inputs.values()), unconnected_gradients="zero")
    return [tf.convert_to_tensor(x).numpy() for x in (value, *gradients)]


if __name__ == "__main__":
    header("Peer", "Calls", "Largest relative difference")
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        name, calls = section.split()[0], re.findall(r"^\| `(.*)` \| `(.*)` \|$", section, re.M)
        run = by_tensorflow if name == "TensorFlow" else by_torch
        worst = max(
            np.linalg.norm(a - b) / (np.linalg.norm(b) or 1)
            for theirs, ours in calls
            for a, b in zip(run(theirs), by_torch(ours), strict=True)
        )
        row(f"{name} {version(PACKAGES.get(name, name))}", len(calls), f"{worst:.0e}")
        assert worst < 1e-5
