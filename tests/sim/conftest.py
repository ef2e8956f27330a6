import pytest

from tests.support.daemon import BUILD


@pytest.fixture(autouse=True, scope="module")
def simulated_build():
    if not (BUILD / "sim/sluice").exists():
        pytest.skip("`make sim-test` builds the simulated programs, and needs the CUDA toolkit")
