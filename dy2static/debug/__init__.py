"""Printing, drawing, storing and checking Programs, under the names that Paddle's users know."""

from dy2static.debug.checking import check_pruned_program_vars, check_saved_vars_try_dump
from dy2static.debug.drawing import capture_forward_subgraph_guard, draw_block_graphviz
from dy2static.debug.listing import parse_program, pprint_block_codes, pprint_program_codes
from dy2static.debug.storing import load_program, load_var, program_type_trans, save_program, save_var

__all__ = [
    "capture_forward_subgraph_guard",
    "check_pruned_program_vars",
    "check_saved_vars_try_dump",
    "draw_block_graphviz",
    "load_program",
    "load_var",
    "parse_program",
    "pprint_block_codes",
    "pprint_program_codes",
    "program_type_trans",
    "save_program",
    "save_var",
]
