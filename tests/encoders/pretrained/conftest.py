from functools import cache

import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a tiny model of some kind, which tests share and don't change."""
    from tiny_models import write_model

    return cache(lambda kind: write_model(tmp_path_factory.mktemp(kind), kind))
