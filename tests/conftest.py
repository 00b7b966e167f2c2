"""What all the tests share."""

import gc

import pytest
from kernels import Kernels


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="larger samples for the property tests, and the slowest cases")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[own for own in items if own.get_closest_marker("long")])
        items[:] = [own for own in items if not own.get_closest_marker("long")]


@pytest.fixture(autouse=True, scope="module")
def settled_heap():
    """What has been imported, PyTorch above all, is not walked again by each collection."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def size(request):
    """`size(quick, long)` is whichever the run asks for."""
    return lambda quick, long: long if request.config.getoption("--long") else quick


@pytest.fixture
def kernels(tmp_path):
    return Kernels(tmp_path)
