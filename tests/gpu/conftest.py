import harness
import pytest
from gpu import card


@pytest.fixture(scope="session")
def idle_mib():
    return int(card.query("memory.used"))


@pytest.fixture(autouse=True)
def leaves_the_gpu_free(idle_mib):
    yield
    harness.end_all()
    harness.wait_until(lambda: not card.workers_left(), "the workers of killed supervisors to end", timeout=5)
    card.wait_for_free_memory(idle_mib)
