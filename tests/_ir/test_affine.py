"""Windows that move with a loop's index are said to miss each other only if they do."""

from hypothesis import given, settings
from hypothesis import strategies as st

from autojit._ir.vectorize.affine import Line, Window

LENGTH = 7
WINDOWS = st.builds(
    lambda slope, offset, size: Window([Line(slope, offset)], [size]),
    *(st.integers(-3, 3), st.integers(-8, 8), st.integers(1, 3)),
)


def cells(window, index):
    (line,), (size,) = window
    return {line.slope * index + line.offset + at for at in range(size)}


@settings(max_examples=1000, derandomize=True, database=None, deadline=None)
@given(WINDOWS, WINDOWS, st.sampled_from([range(1), range(1, LENGTH), range(LENGTH)]))
def test_misses_is_sound_and_is_exact_for_equal_slopes(mine, theirs, lags):
    pairs = [(index, index - lag) for lag in lags for index in range(lag, LENGTH)]
    apart = all(cells(mine, now).isdisjoint(cells(theirs, then)) for now, then in pairs)
    said = mine.misses(theirs, lags, LENGTH)
    assert said == apart if mine.slope == theirs.slope else apart or not said
