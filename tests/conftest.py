"""What every test shares."""

import os

import pytest

# Accelerators round matrix products more coarsely than the comparisons allow.
os.environ.setdefault("JAX_PLATFORMS", "cpu")

pytest.register_assert_rewrite("oracle")
