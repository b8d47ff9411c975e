import pytest

from tests.lab.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as started:
        yield started
