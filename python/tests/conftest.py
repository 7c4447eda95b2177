import os

import pytest
from support import eventually

import sluice


@pytest.fixture
def client():
    """A client of the test cluster, on which a test must leave no lease."""
    if "SLUICE_BINARY" not in os.environ:
        pytest.exit("TestPython runs these: see docs/project/testing.md")
    client = sluice.Client()
    yield client
    eventually(lambda: not client.leases())
