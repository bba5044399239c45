"""NumPy arrays reach the device as private copies."""

import numpy as np

from autojit._ir import costs, transfers


def test_the_memory_of_a_copy_is_used_again_only_once_nothing_sees_it():
    large = np.ones(costs.LARGE_BYTES + 3)
    view = transfers.private_copy(large, float)[5:]
    other = transfers.private_copy(large * 2, float)
    assert (view == 1).all()
    address = other.ctypes.data
    del other
    assert transfers.private_copy(large, float).ctypes.data == address
