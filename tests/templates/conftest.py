import pytest

from scripts.compare_templates import Sluice


@pytest.fixture(scope="module")
def sluice():
    driver = Sluice()
    yield driver
    driver.close()  # under AddressSanitizer, a leak shows in the exit status
