"""The name of every optimisation. `DY2STATIC_DISABLE=halos,borders` switches some off, for a measurement.

`benchmarks/optimization_cases.py` has a program for each, on which it must gain something.
"""

from __future__ import annotations

import functools
import os

# The functions of ir/passes/rules, and the passes of ir/passes/pipeline.py.
_RULES = """fold_constants constant_goes_last bitwise_on_bools and_or_of_known decided_choice choice_of_flags
    neutral_operand divide_by_power_of_two small_whole_power reciprocal_power modulus_against_constant
    carried_operand_goes_last needless_cast passing_check known_length same_shape needless_copy known_to_be_apart
    item_of_known_array item_of_tiny_result slice_of_pack gather_of_gather decided_comparison choice_of_extreme
    decided_extreme no_overflow index_in_bounds check_packed_indices division_by_power_of_two remainder_of_smaller
    decided_branch branch_as_choice results_from_outside state_that_never_changes compute_whole_too masked_update
    masked_reduction count_without_positions"""
_PASSES = """rebind_overwritten simplify unroll_loops hoist_invariants carry_stored_elements version_loops
    shrinking_indices unroll_inner_loops"""
_NATIVE = """halos borders skipping inline_arrays join_nests tile_rows inline_products untouched_zeros partial_sorts
    short_axes scalar_pipeline row_blocks parallel_maps lanes needless_state pivots private_scratch tiny_arrays
    fission aligned_stores records shared_launches lagging_writes stored_masks compress_at_once jamming
    short_folds"""
NAMES = tuple(f"{_RULES} {_PASSES} {_NATIVE}".split())


def is_on(name: str) -> bool:
    """The setting is part of the disk cache's keys."""
    return _switches(os.environ.get("DY2STATIC_DISABLE", ""))[name]


@functools.lru_cache(1)
def _switches(setting: str) -> dict[str, bool]:
    disabled = set(setting.replace(",", " ").split())
    if unknown := disabled.difference(NAMES):
        raise ValueError(f"DY2STATIC_DISABLE names {', '.join(sorted(unknown))}; the choices are {', '.join(NAMES)}")
    return {name: name not in disabled for name in NAMES}
