"""What code that is not rewritten is given for NumPy's stand-ins."""

from __future__ import annotations

from typing import Any

import numpy as np

from autojit._host.convert import ArgumentConverter
from autojit._numpy import contents
from autojit._numpy.contents import Place
from autojit._values import ndarrays, protocol, varying


@protocol.for_library.of(*varying.NUMPY_KINDS)
def _for_library(value: Any, converter: ArgumentConverter, sealed: bool) -> Any:
    mode = converter.mode
    if mode.moves or (mode.arrays == "keep" and not sealed):
        converter.guessed = True
        return value
    if mode.arrays == "pin" or contents.place_of(value) is Place.CONSTANT:
        return contents.pinned(value)
    converter.guessed = True
    return converter.sized(contents.narrowed(value))


@ndarrays.example.plain
def _example(value: Any) -> Any:
    sample = contents.sample(value)
    made = np.array(sample) if contents.place_of(value) <= Place.HOST else np.ones_like(sample)
    return made if type(sample) is np.ndarray else made[()]
