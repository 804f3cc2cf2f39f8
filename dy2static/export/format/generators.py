"""All the state of a random generator as plain data, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

BIT_GENERATORS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}
_MOST_POOL_WORDS = 1024  # mixing a seed takes the square of this


def is_savable(value: Any) -> bool:
    if type(value) is not np.random.Generator:
        return False
    bits = value.bit_generator
    return type(bits) in BIT_GENERATORS.values() and type(bits.seed_seq) is np.random.SeedSequence


def state_of(generator: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Where its stream stands, and the seed that it spawns children from."""
    return generator.bit_generator.state, generator.bit_generator.seed_seq.state


def generator_at(state: Any, seed: Any) -> np.random.Generator:
    try:
        # NumPy would index its buffers with these unchecked.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            raise ValueError("a generator's position is outside its buffer")
        if seed["entropy"] is None or seed["pool_size"] > _MOST_POOL_WORDS:
            raise ValueError("a generator's seed is missing or oversized")
        bits = BIT_GENERATORS[state["bit_generator"]](np.random.SeedSequence(**seed))
        bits.state = state
    except (LookupError, AttributeError) as error:
        raise ValueError(f"a generator's state is incomplete: {error}") from None
    return np.random.Generator(bits)
