"""Jump lowering: `break`, `continue` and `return` become flags, since they cannot leave a block's function.

Before:  for x in xs:                After:  broke = False
             if x < 0:                       for x in xs:
                 break                           if x < 0:
             total += x                              broke = True
         else:                                   else:
             total = 0                               total += x
                                                 if broke: break
                                             if not broke:
                                                 total = 0

The `if broke: break` at the end is the only jump left, and outlining makes it the loop's `stop` function.
"""

from __future__ import annotations

from collections.abc import Iterable

import gast

from dy2static.transformers import syntax
from dy2static.transformers.flow import Exits
from dy2static.transformers.liveness import Liveness
from dy2static.transformers.templates import Node, constant, load, place, statement
from dy2static.transformers.unit import Junction, Scope, Unit

# Each level of nesting costs indentation and stack frames. Past these, code is laid out flat behind flags.
MAX_DEPTH = 12
MAX_ARMS = 12


def lower_jumps(unit: Unit) -> None:
    for scope in unit.functions():
        _Lowering(unit, scope).lower_function()


class _Lowering:
    def __init__(self, unit: Unit, scope: Scope) -> None:
        self.unit, self.scope, self.exits = unit, scope, Exits()
        self.flag_of: dict[type, str] = {}  # for the kinds of jump that are lowered at this point
        self.result: str | None = None
        self.may_be_caught = False
        self.tested: set[str] = set()
        self.settings: dict[Node, str] = {}  # every assignment to a flag
        self.live_at_jumps: list[frozenset[str]] = []

    def lower_function(self) -> None:
        function, start, end = self.scope.node, [], []
        if self._returns_from_block(function.body):
            self.flag_of[gast.Return] = self._new_flag("returned")
            start.append(self._set(self.flag_of[gast.Return], False, function))
            nodes = [node for each in function.body for node in syntax.walk_scope(each)]
            if any(isinstance(node, gast.Return) and node.value for node in nodes):
                last = function.body[-1]
                self.result = self._new_flag("return_value")
                self.unit.labels[self.result] = "the return value"
                start.append(statement("RESULT = JST.NO_VALUE", function, RESULT=self.result, JST=self.unit.operators))
                end.append(statement("return RESULT", last, RESULT=self.result))
                if self.exits.completes(*function.body):
                    function.body.append(statement("return None", last))
        self.exits.jumps(*function.body)  # remembered now, while the jumps are still there
        self.liveness = Liveness(self.scope)
        function.body = self._block(function.body, 0) + end
        syntax.prepend(function, start)
        self._drop_untested_flags(function.body)
        self.scope.locals |= self.tested | ({self.result} if self.result else set())

    def _returns_from_block(self, block: list[Node]) -> bool:
        return any(
            gast.Return in self.exits.jumps(node)
            and (self.unit.is_outlined(node) or self._returns_from_block(syntax.inner_statements(node)))
            for node in block
        )

    def _drop_untested_flags(self, block: list[Node]) -> None:
        block[:] = [node for node in block if node not in self.settings or self.settings[node] in self.tested]
        for node in block:
            for inner in syntax.blocks(node):
                self._drop_untested_flags(inner)

    # Flags

    def _new_flag(self, stem: str) -> str:
        name = self.unit.fresh(stem)
        self.unit.flags.add(name)
        return name

    def _flags(self, *nodes: Node) -> set[str]:
        """The flags that the statements may leave set."""
        return {self.flag_of[kind] for kind in self.exits.jumps(*nodes) if kind in self.flag_of}

    def _set(self, flag: str, value: bool, at: Node) -> Node:
        setting = statement("FLAG = VALUE", at, FLAG=flag, VALUE=constant(value, at))
        self.settings[setting] = flag
        return setting

    def _any_set(self, flags: Iterable[str], at: Node) -> Node:
        self.tested.update(flags)
        tests = [load(flag, at) for flag in sorted(flags)]
        return tests[0] if len(tests) == 1 else place(gast.BoolOp(gast.Or(), tests), at)

    def _unless(self, flags: set[str], block: list[Node], depth: int) -> list[Node]:
        """Lower a block that must be skipped if any of the flags is set."""
        if not block or not flags:
            return self._block(block, depth)
        jumped = self._any_set(flags, block[0])
        return [statement("if not JUMPED: BLOCK", block[0], JUMPED=jumped, BLOCK=self._block(block, depth + 1))]

    def _junction(self, really_live: frozenset[str], at: Node, loop: Node | None = None) -> Node:
        marker = place(gast.Pass(), at)
        self.unit.junctions[marker] = Junction(really_live, loop)
        return marker

    # Sequences of statements

    def _block(self, block: list[Node], depth: int) -> list[Node]:
        """Lower a block in runs, each with as many jumps as can be nested, and each skipped after a jump."""
        runs: list[list[Node]] = [[]]
        room = full = max(1, MAX_DEPTH - depth)
        for node in block:
            if not room:
                runs.append([])
                room = full
            runs[-1].append(node)
            if self._flags(node):
                room -= 1
                if not self.exits.completes(node):
                    break
        first_jump, flags = len(self.live_at_jumps), self._flags(*runs[0])
        lowered = self._run(runs[0], depth)
        for run in runs[1:]:
            skipped = self._junction(frozenset().union(*self.live_at_jumps[first_jump:]), run[0])
            guard = statement(
                "if not JUMPED: RUN", run[0], JUMPED=self._any_set(flags, run[0]), RUN=self._run(run, depth)
            )
            guard.orelse = [skipped]
            lowered.append(guard)
            flags |= self._flags(*run)
        return lowered

    def _run(self, run: list[Node], depth: int) -> list[Node]:
        lowered: list[Node] = []
        for index, node in enumerate(run):
            if not (flags := self._flags(node)):
                lowered += self._statement(node, depth)
                continue
            rest = run[index + 1 :]
            if isinstance(node, gast.If) and len(self._arms(node)) <= MAX_ARMS and not self.unit.is_operator(node.test):
                for leaving, other in ((node.body, node.orelse), (node.orelse, node.body)):
                    if rest and not self.exits.completes(*leaving):
                        other += rest
                        rest = []
            return lowered + self._statement(node, depth) + self._unless(flags, rest, depth)
        return lowered

    # Single statements

    def _statement(self, node: Node, depth: int) -> list[Node]:
        if type(node) in self.flag_of:
            return self._jump(node)
        if isinstance(node, syntax.LOOPS):
            return self._loop(node, depth)
        if isinstance(node, (*syntax.TRIES, *syntax.WITHS)):
            return [self._protected(node, depth)]
        if self.unit.is_outlined(node) and len(arms := self._arms(node)) > MAX_ARMS:
            return self._long_ladder(arms, depth)
        for block in syntax.blocks(node):
            block[:] = self._block(block, depth + 1)
        return [node]

    def _jump(self, jump: Node) -> list[Node]:
        self.live_at_jumps.append(self.liveness.after[jump])
        lowered = [self._set(self.flag_of[type(jump)], True, jump), self._junction(self.liveness.after[jump], jump)]
        if isinstance(jump, gast.Return) and self.result:
            value = jump.value or constant(None, jump)
            lowered.insert(0, statement("RESULT = VALUE", jump, RESULT=self.result, VALUE=value))
        return lowered

    def _loop(self, loop: Node, depth: int) -> list[Node]:
        outside, only_returns = self.flag_of, not self.exits.completes(loop) and syntax.is_endless(loop)
        self.flag_of = {kind: flag for kind, flag in outside.items() if kind is gast.Return}
        if loop in self.unit.stays_python:
            loop.body = self._block(loop.body, depth + 1)
            self.flag_of = outside
            loop.orelse = self._block(loop.orelse, depth + 1)
            return [loop]

        before, start, skipping = [], [], set()
        if gast.Break in self.exits.jumps(*loop.body):
            self.flag_of[gast.Break] = self._new_flag("broke")
            before.append(self._set(self.flag_of[gast.Break], False, loop))
        if gast.Continue in self.exits.jumps(*loop.body):
            self.flag_of[gast.Continue] = self._new_flag("continued")
            start.append(self._set(self.flag_of[gast.Continue], False, loop))
            skipping.add(self.flag_of[gast.Continue])
        stopping = self._flags(*loop.body) - skipping
        loop.body = start + self._block(loop.body, depth + 1)
        self.flag_of = outside
        if stopping:
            loop.body.append(statement("if JUMPED: break", loop, JUMPED=self._any_set(stopping, loop)))
            self.unit.bookkeeping.add(loop.body[-1])
        if stopping or skipping:
            before.append(self._junction(self.liveness.before[loop], loop, loop))

        orelse, loop.orelse = loop.orelse, []
        after = [] if syntax.is_endless(loop) else self._unless(stopping, orelse, depth)
        if only_returns and self.may_be_caught:  # tells staging that the end of an enclosing `with` is not reached
            after += [self._set(flag, True, loop) for flag in stopping]
        return [*before, loop, *after]

    def _protected(self, node: Node, depth: int) -> Node:
        """Lower a `try` or a `with`. An exception from its clean-up cancels a jump that is under way."""
        flags, is_with = self._flags(node), isinstance(node, syntax.WITHS)
        outside, self.may_be_caught = self.may_be_caught, True
        if is_with:
            if flags and len(node.items) > 1:
                node.body = [place(type(node)(node.items[1:], node.body, None), node)]
                del node.items[1:]
            node.body = self._block(node.body, depth + 1)
        else:
            skip_else, reaches_else = self._flags(*node.body), self.exits.completes(*node.body)
            for block in (node.body, *(handler.body for handler in node.handlers), node.finalbody):
                block[:] = self._block(block, depth + 1)
            node.orelse = self._unless(skip_else, node.orelse, depth + 1) if reaches_else or not skip_else else []
        self.may_be_caught = outside
        if not (flags and outside and (is_with or node.finalbody)):
            return node
        cancel = [self._set(flag, False, node) for flag in sorted(flags)]
        wrapper = statement("try: NODE\nexcept:\n CANCEL\n raise", node, NODE=node, CANCEL=cancel)
        self.unit.bookkeeping.add(wrapper)
        return wrapper

    def _arms(self, node: Node) -> list[Node]:
        arms = [node]
        while len(arms[-1].orelse) == 1 and isinstance(arms[-1].orelse[0], gast.If):
            arms.append(arms[-1].orelse[0])
        return arms

    def _long_ladder(self, arms: list[Node], depth: int) -> list[Node]:
        """Cut an `elif` ladder into short ones, each of which runs only if the one before found no match."""
        unmatched = self._new_flag("unmatched")
        lowered: list[Node] = []
        for start in range(0, len(arms), MAX_ARMS):
            first, following = arms[start], arms[start + MAX_ARMS : start + MAX_ARMS + 1]
            for arm in following:
                junction = self._junction(self.liveness.before[arm], arm)
                arms[start + MAX_ARMS - 1].orelse = [self._set(unmatched, True, arm), junction]
            piece = [self._set(unmatched, False, first), *self._statement(first, depth + 1)]
            if start:
                piece = [statement("if FLAG: PIECE", first, FLAG=self._any_set([unmatched], first), PIECE=piece)]
            lowered += piece
        return lowered
