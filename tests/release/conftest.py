import pytest
from release import jobs


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    return jobs.prepare(tmp_path_factory.mktemp("release"))


@pytest.fixture(autouse=True)
def among_the_inputs(prepared, monkeypatch):
    monkeypatch.chdir(prepared)
