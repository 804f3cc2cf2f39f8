"""Whether an op is the last to see an array's memory, also where a loop carries the array."""

from __future__ import annotations

from dy2static.ir.analysis.aliases import flows, is_loop, is_reference
from dy2static.ir.program import Block, Op, Role, Value

User = Op | Block  # a block uses what it yields


class LastUses:
    """With `inputs_are_seen`, the caller looks at them afterwards."""

    def __init__(self, body: Block, *, inputs_are_seen: bool) -> None:
        self._body, self._inputs_are_seen, ops = body, inputs_are_seen, list(body.walk())
        self._owners = {block: op for op in ops for block in op.blocks}
        self._homes: dict[Op | Value, Block] = {}
        self._users: dict[Value, list[User]] = {}
        for block in (body, *self._owners):
            self._homes |= dict.fromkeys([*block.params, *block.ops], block)
            users: list[User] = [*block.ops, block]
            for user in users:
                for value in filter(is_reference, _used_by(user)):
                    self._users.setdefault(_base(value), []).append(user)

    def is_last(self, user: User, array: Value, asked: frozenset[Value] = frozenset()) -> bool:
        base = _base(array)
        home, others = (
            self._homes.get(base.op or base),
            [each for each in self._users.get(base, ()) if each is not user],
        )
        if home is None or any(map(_keeps, others)) or not self._after(user, home).isdisjoint([user, *others]):
            return False
        if base.op and not base.op.blocks:
            return base.op.primitive.name != "list_get"
        if not base.op and home is self._body:
            return not self._inputs_are_seen
        maker = base.op or self._owners[home]
        sources = [source for source, target in flows(maker) if target is base and source not in asked]
        givers: list[User] = [maker, *maker.blocks]
        return all(
            self.is_last(giver, source, asked | {base, source})
            for source in sources
            for giver in givers
            if source in _used_by(giver)
        )

    def _after(self, user: User, home: Block) -> set[User]:
        """What may run after it, before the block that makes the array starts anew."""
        later: set[User] = {each for block in user.blocks for each in block.walk()} if isinstance(user, Op) else set()
        while user is not home:
            if isinstance(user, Op):
                ops = self._homes[user].ops
                later.update(each for op in ops[ops.index(user) + 1 :] for each in op.walk())
                user = self._homes[user]
            else:
                later.update([user, *user.walk()] if is_loop(self._owners[user]) else ())
                user = self._owners[user]
        return later


def _used_by(user: User) -> list[Value]:
    return user.operands if isinstance(user, Op) else user.yields


def _base(array: Value) -> Value:
    while array.op and array.op.primitive.role is Role.VIEW:
        array = array.op.operands[0]
    return array


def _keeps(user: User) -> bool:
    """Whether the array lives on under another value."""
    if isinstance(user, Block) or user.primitive.role is Role.CONTROL:
        return True
    return user.attrs["call"].retains if user.primitive.role is Role.HOST else user.primitive.name.startswith("list_")
