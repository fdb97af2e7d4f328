"""Generated images: noisy stripes, whose angle and spacing are the same all over each one."""

import numpy as np
from PIL import Image


def stripes(count, size=32, seed=0):
    """Bytes of (count, size, size, 3), and each image's class. Its colour tells nothing."""
    rng = np.random.default_rng(seed)
    angle, pace, phase = rng.uniform([0, 0.4, 0], [np.pi / 2, 1.2, 7], (count, 3)).T[
        ..., None, None
    ]
    rows, columns = np.mgrid[:size, :size]
    waves = np.sin(pace * (rows * np.cos(angle) + columns * np.sin(angle)) + phase)
    tint, noise = rng.uniform(70, 180, (count, 1, 1, 3)), rng.normal(0, 20, (count, size, size, 1))
    pixels = (25 * waves[..., None] + tint + noise).clip(0, 255).astype(np.uint8)
    return pixels, np.where(angle.ravel() < np.pi / 4, "flat", "steep")


def write_classes(folder, count, seed=0):
    for number, (pixels, name) in enumerate(zip(*stripes(count, seed=seed), strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name / f"{number:03}.png")
    return folder
