"""What all the tests share."""

import pytest
from kernels import Kernels


@pytest.fixture
def kernels(tmp_path):
    return Kernels(tmp_path)
