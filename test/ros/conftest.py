import pytest


@pytest.fixture
def probe():
    from ros_support import probing

    with probing() as probe:
        yield probe
