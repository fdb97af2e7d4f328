"""Initial word vectors, from counts of which words occur near which."""

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor
from torch.nn import functional as F

from ncekit.data.recordings import Ints

MAX_WORDS, SMOOTHING, NEIGHBOURS = 30_000, 0.3, ((1, 1.0), (2, 0.5))


@torch.no_grad()
def initialise_from_counts(vectors: Tensor, tokens: Ints, rng: np.random.Generator) -> None:
    """Set the commonest words' vectors to the main axes of their pointwise mutual information.

    It takes seconds, and saves a network the first part of a pass over the text.

    Args:
        vectors: (words, width), changed in place. Each keeps its length.
        tokens: (rows, time) of word numbers.
    """
    words, width = min(len(vectors), MAX_WORDS), vectors.shape[1]
    counts = np.bincount(tokens.ravel(), minlength=words)[:words] + 1.0
    shares, blocks = counts**0.75 / (counts**0.75).sum(), []
    for distance, weight in NEIGHBOURS:
        a, b = tokens[:, distance:].ravel(), tokens[:, :-distance].ravel()
        known = np.maximum(a, b) < words
        pairs, seen = np.unique(a[known] * words + b[known], return_counts=True)
        for rows, columns in (both := np.divmod(pairs, words), both[::-1]):
            values = weight * np.log1p(seen / (counts[rows] * shares[columns] + SMOOTHING))
            blocks.append(sparse.csr_array((values, (rows, columns)), (words, words), np.float32))
    matrix = normalize(sparse.hstack(blocks).tocsr())

    # A randomised SVD (Halko et al., 2011). The first axis only says how common a word is.
    basis = torch.from_numpy(rng.standard_normal((words, width + 1), np.float32))
    for _ in range(2):
        basis = torch.linalg.qr(basis)[0].contiguous()
        basis = torch.from_numpy(matrix @ (matrix.T @ basis.numpy()))
    axes, sizes, _ = torch.linalg.svd(basis, full_matrices=False)
    found = F.normalize(axes[:, 1:] * sizes[1:] ** 0.25) * vectors[:words].norm(dim=1, keepdim=True)
    vectors[:words] = found.where(torch.from_numpy(counts > 1)[:, None], vectors[:words])
