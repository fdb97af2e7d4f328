import pytest
import torch
from torch.testing import assert_close

from ncekit.losses.engine import products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="there is no oneDNN")
@pytest.mark.parametrize("size", [(1, 1, 1), (1, 5, 3), (5, 1, 3), (5, 3, 1), (33, 20, 17)])
@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_the_route_for_amd_gives_the_product_in_every_layout(size, flip_a, flip_b, monkeypatch):
    monkeypatch.setattr(products, "_is_amd", lambda: True)
    monkeypatch.setattr(products, "MIN_WORK", 0)
    a, b = torch.randn(size[:2]), torch.randn(size[1:])
    a, b = (x.T.contiguous().T if flip else x for x, flip in ((a, flip_a), (b, flip_b)))
    assert_close(products.product(a, b), a @ b)
    assert_close(products.product(a[None], b[None], torch.empty(1, size[0], size[2]))[0], a @ b)
    x = 10 * torch.randn(size)
    assert_close(products.exp_(x.clone()), x.exp(), rtol=1e-5, atol=0)
