import harness
import pytest
from gpu import card


@pytest.fixture(scope="session")
def idle_mib():
    return int(card.query("memory.used"))


@pytest.fixture(autouse=True)
def leaves_the_gpu_free(idle_mib):
    yield
    assert card.workers_left() == []
    harness.end_all()
    card.wait_for_free_memory(idle_mib)
