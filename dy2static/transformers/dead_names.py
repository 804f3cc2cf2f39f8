"""Tell staging which variables only look live, because it cannot see that one flag implies another."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.liveness import Liveness
from dy2static.transformers.templates import Node, place, store
from dy2static.transformers.unit import Unit


def clear_dead_names(unit: Unit) -> None:
    """Where a jump was, empty the variables that would be joined with other paths but are never read on this one.

    Before:  x = x.sum()           After:  x = x.sum()
             return_value = x              return_value = x
             returned = True               returned = True
                                           x = _jst.NO_VALUE
    """
    for scope in unit.functions():
        _clear(unit, Liveness(scope), scope.node.body, frozenset(), scope.node)


def _clear(unit: Unit, liveness: Liveness, block: list[Node], joined: frozenset[str], parent: Node) -> None:
    kept = []
    for node in block:
        if junction := unit.junctions.get(node):
            candidates = liveness.state(junction.loop).live if junction.loop else joined
            dead = (candidates & liveness.after[node]) - junction.really_live - liveness.scope.captured - unit.flags
            if dead:
                targets = [store(name, node) for name in sorted(dead)]
                kept.append(place(gast.Assign(targets, unit.operator("NO_VALUE", node), None), node))
        elif not isinstance(node, gast.Pass):
            kept.append(node)
            joined_inside = joined | liveness.state(node).live if unit.is_outlined(node) else joined
            for inner in filter(None, syntax.blocks(node)):
                _clear(unit, liveness, inner, joined_inside, node)
    block[:] = kept or ([] if block is getattr(parent, "orelse", None) else [place(gast.Pass(), parent)])
