import pytest

from ncekit.cpc.encoder import CPCEncoder
from ncekit.monitoring.reference import ReferenceMonitor


@pytest.fixture
def no_monitor(monkeypatch):
    """A fit ends by calibrating a monitor, which has no part in its verdict."""
    monkeypatch.setattr(ReferenceMonitor, "calibrate", lambda *_: None)
    monkeypatch.setattr(CPCEncoder, "calibrated", lambda encoder, *_: encoder)
