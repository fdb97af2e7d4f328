from functools import cache

import pytest

from ncekit.encoders.pretrained import hub


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a tiny model of some kind, which tests share and don't change."""
    from pretrained import write_model

    return cache(lambda kind: write_model(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    """Results are compared closely, whatever the processor."""
    monkeypatch.setattr(hub, "has_bfloat16", lambda _: False)
