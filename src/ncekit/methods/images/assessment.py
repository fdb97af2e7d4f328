"""The checks and examples for the verdict and the report of a model of images."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ncekit.cpc.prediction import directions
from ncekit.data.images.cache import ImageCache
from ncekit.data.images.decoding import Pixels
from ncekit.data.recordings import Ints
from ncekit.encoders.images import embedded
from ncekit.losses import Stats
from ncekit.methods.images import verdict as images
from ncekit.methods.images.network import ImageNetwork
from ncekit.methods.images.objective import ImageObjective
from ncekit.outputs import verdict as checks
from ncekit.outputs.run import Run

HALF, SEEN, THUMBNAIL, POOL, POOL_PIXELS = 0.45, 1024, 64, 4000, 1 << 23


@torch.no_grad()
def check_task(objective: ImageObjective, unseen: list[Tensor]) -> checks.Check:
    """Check how often the objective picks the positive in `unseen` batches of held-out images."""
    stats = Stats()
    for batch in unseen:
        objective(batch.to(objective.network.mean.device), stats)
    return images.check_task(objective.PICKS, stats.accuracy, stats.candidates)


def verdict(
    networks: list[ImageNetwork], run: Run, task: checks.Check, seen: Tensor, unseen: Tensor
) -> checks.Verdict:
    """Compare the trained and the untrained network on training and held-out images."""
    spread = directions(embedded(networks[0], unseen))
    return checks.conclude(
        [
            checks.training(run),
            checks.collapse(spread, "images aren't blank or alike"),
            *check_halves(networks, seen, unseen),
            task,
        ],
        "On held-out images the model knows which parts belong together, better than before "
        "training.",
        "To see if the features help with your labels, run ncekit probe.",
    )


def check_halves(networks: list[ImageNetwork], seen: Tensor, unseen: Tensor) -> list[checks.Check]:
    """Check that the first network matches images' halves, and better than the second."""
    sets = [_halves(x, networks[0]) for x in (seen[:SEEN], unseen)]

    def pairings(by: ImageNetwork) -> np.ndarray:
        return images.pairings(*(np.stack([embedded(by, x) for x in parts]) for parts in sets))

    return images.check_halves(*map(pairings, networks))


def neighbours(
    networks: list[ImageNetwork], cache: ImageCache, training: Ints, held_out: Ints
) -> list[images.Neighbours]:
    """Find the nearest training images to a few held-out ones, by each of the networks."""
    shown, pool = held_out[: images.SHOWN], training[: min(POOL, POOL_PIXELS // cache.size**2)]
    queries, others = cache.read(shown), cache.read(pool)
    near = [pool[images.nearest(embedded(x, queries), embedded(x, others))] for x in networks]
    low, high = _display_range(others[:200])

    def thumbnail(number: int) -> images.Thumbnail:
        pixels = (cache.read(np.array([number]))[0].astype(np.float32) - low) / (high - low)
        image, file = Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8)), io.BytesIO()
        image.resize((THUMBNAIL, THUMBNAIL)).save(file, "JPEG", quality=85)
        return images.Thumbnail(cache.name(number), file.getvalue())

    return [
        images.Neighbours(thumbnail(number), *([thumbnail(n) for n in row] for row in rows))
        for number, *rows in zip(shown, *near, strict=True)
    ]


def _display_range(pixels: Pixels) -> tuple[float, float]:
    """Return the values to show as black and white. A 12-bit camera fills little of 16 bits."""
    low, high = np.quantile(pixels.astype(np.float32), [0.001, 0.999])
    return float(low), float(max(high, low + 1e-6))


def _halves(whole: Tensor, network: ImageNetwork) -> list[Tensor]:
    """Return the images' left halves and mirrored right halves, in grey of one brightness.

    A gap lies between the halves. Each is reflected to fill the square, since stretching it would
    change its textures.
    """
    size, parts = whole.shape[-1], []
    grey, columns = whole.mean(1, keepdim=True), int(HALF * size)
    for half in (grey[..., :columns], grey.flip(3)[..., :columns]):
        part = torch.cat([half, half.flip(3), half], 3)[..., :size]
        part = part - part.mean((2, 3), keepdim=True)
        part = part / (part.std((2, 3), keepdim=True) + 1e-3 * network.scale.cpu())
        parts.append(part * network.scale.cpu() + network.mean.cpu())
    return parts
