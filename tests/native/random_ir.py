"""Seeded random Programs, made op by op: views, overlapping writes, folds, loop state that aliases, and lists.

Numbers stay small and whole, so every order of summing gives the same bits.
"""

import random
from typing import NamedTuple

import numpy as np

from dy2static.ir import primitives as ops
from dy2static.ir.builder import Builder, constant
from dy2static.ir.host import HostCall, Operand
from dy2static.ir.program import Block, Program, Value
from dy2static.ir.types import PYTHON_INT, Dim, array_type, type_of
from dy2static.ir.verification.verifier import verify

SMALL_LENGTHS = [0, 1, 1, 2, 3, 3, 4, 5, 8, 9, 17, 40]
LARGE_LENGTHS = [1, 3, 70, 256, 333]
DTYPES = [np.dtype(code) for code in "ddffliB?D"]


class Known(NamedTuple):
    """An array, and the shape it has for the sample arguments."""

    value: Value
    shape: tuple
    is_writable: bool = True


class Maker:
    def __init__(self, seed, *, large=False):
        self.random, self.rng, self.large = random.Random(seed), np.random.default_rng(seed), large
        self.program = Program(f"random{seed}")
        self.builder = Builder(self.program)
        self.lengths = self.random.sample(LARGE_LENGTHS if large else SMALL_LENGTHS, 3)
        self.dtypes = self.random.sample(DTYPES, 2)
        self.open_share = self.random.choice([0, 0, 0.5, 1])
        self.arguments, self.arrays, self.scalars, self.dims = [], [], [], {}
        self.zero = self.param(0, PYTHON_INT)
        for _ in range(3):
            self.add_input()
        self.steps(self.random.randint(4, 16), depth=2)
        self.program.body.yields = [known.value for known in self.arrays[-2:] + self.random.sample(self.arrays, 2)]
        self.program.body.yields += self.scalars[-3:]
        verify(self.program)

    def param(self, argument, type):
        self.arguments.append(argument)
        self.program.body.params.append(Value(type))
        return self.program.body.params[-1]

    def add_input(self):
        rank = self.random.choice([1, 2, 2, 2 if self.large else 3])
        shape, dtype = tuple(self.random.choices(self.lengths, k=rank)), self.random.choice(self.dtypes)
        data = self.rng.integers(-3, 4, [2 * length for length in shape]).astype(dtype)
        if dtype.kind == "c":
            data += 1j * self.rng.integers(-2, 3, data.shape)
        if dtype.kind == "f" and data.size and self.random.random() < 0.3:
            data.flat[self.rng.integers(data.size, size=3)] = np.nan
        data = data[tuple(self.random.choice([slice(n), slice(None, None, 2), slice(None, None, -2)]) for n in shape)]
        data = self.random.choice([np.copy, np.ascontiguousarray, np.ascontiguousarray, np.asfortranarray, np.asarray])(
            data
        )
        extents = tuple(
            (self.dims.setdefault(n, Dim()) if self.random.random() < 0.8 else Dim()) if self.is_open() else n
            for n in shape
        )
        self.arrays.append(Known(self.param(data, array_type(dtype, extents)), shape))

    def is_open(self):
        return self.random.random() < self.open_share

    def emit(self, primitive, *operands, **attrs):
        return self.builder.emit(primitive, *operands, **attrs)

    def apply(self, function, *operands):
        return self.emit(ops.elementwise, *operands, function=function)

    def integer(self, number):
        return self.apply("add", self.zero, constant(int(number))) if self.is_open() else constant(int(number))

    def pick(self):
        return self.random.choice(self.arrays[-3:] * 2 + self.arrays)

    def steps(self, count, depth):
        kinds = [self.view, self.compute, self.compute, self.compute, self.write, self.write, self.fold, self.fold]
        kinds += [self.gather, self.scatter, self.mask, self.item, self.product, self.join, self.normalize, self.host]
        kinds += [self.loop, self.branch, self.through_list] * bool(depth)
        self.depth = depth
        for _ in range(count):
            made = self.random.choice(kinds)(self.pick())
            self.depth = depth
            if made is not None:
                self.arrays.append(made) if made.value.tensor.is_array else self.scalars.append(made.value)

    def window(self, known, shape):
        """A view with this shape, which fits inside the array's."""
        axes, bounds = [], []
        for have, want in zip(known.shape, shape):
            if have == want and self.random.random() < 0.8:
                axes.append("all")
                continue
            step = self.random.choice([s for s in (1, 1, 1, -1, 2) if abs(s) * (want - 1) < have or not want])
            span = abs(step) * max(want - 1, 0)
            start = self.random.randint(0, max(have - 1 - span, 0)) + (span if step < 0 else 0)
            axes.append("range")
            bounds += [self.integer(start), constant(step), self.integer(want)]
        return Known(self.emit(ops.slice_, known.value, *bounds, axes=tuple(axes)), tuple(shape), known.is_writable)

    def shaped(self, shape, dtype):
        """Some array, made to have this shape and dtype."""
        known = self.pick()
        if known.shape != shape:
            while len(known.shape) > len(shape) and all(known.shape):
                known = self.indexed(known)
            if len(known.shape) > len(shape) or not all(known.shape):
                return self.emit(ops.full, constant(dtype.type(2)), *map(self.integer, shape))
            axes = ["all"] * len(known.shape)
            while len(axes) < len(shape):
                axes.insert(self.random.randint(0, len(axes)), "new")
            own = iter(known.shape)
            padded = tuple(1 if entry == "new" else next(own) for entry in axes)
            known = Known(self.emit(ops.slice_, known.value, axes=tuple(axes)), padded)
            known = self.window(known, [want if have >= want else 1 for have, want in zip(known.shape, shape)])
            if known.shape != shape:
                known = Known(self.emit(ops.broadcast, known.value, *map(self.integer, shape)), shape)
        return self.cast(known.value, dtype)

    def cast(self, value, dtype):
        if value.dtype.kind in "fc" and dtype.kind in "iu":
            value = self.apply("not_equal", value, constant(value.dtype.type(1)))
        return value if value.dtype == dtype else self.emit(ops.cast, value, dtype=dtype)

    def bounded(self, value):
        if value.dtype.kind not in "fc":
            return value
        size = self.apply("absolute", value)
        is_large = self.apply("greater", size, constant(size.dtype.type(9.5)))
        return self.apply("where", is_large, constant(value.dtype.type(1)), value)

    def indexed(self, known):
        axis = self.random.randrange(len(known.shape))
        axes = tuple("index" if each == axis else "all" for each in range(len(known.shape)))
        value = self.emit(ops.slice_, known.value, self.integer(self.random.randrange(known.shape[axis])), axes=axes)
        return Known(value, known.shape[:axis] + known.shape[axis + 1 :], known.is_writable)

    def view(self, known):
        value, shape, is_writable = known
        kind = self.random.choice(["window", "index", "transpose", "reshape", "other"])
        if kind == "index" and len(shape) > 1 and all(shape):
            return self.indexed(known)
        if kind == "transpose":
            axes = tuple(self.random.sample(range(len(shape)), len(shape)))
            return Known(self.emit(ops.transpose, value, axes=axes), tuple(shape[a] for a in axes), is_writable)
        if kind == "reshape":
            size = int(np.prod(shape))
            new = self.random.choice([(size,), (1, *shape)[:3], shape[::-1], (2, shape[0] // 2, *shape[1:])[:3]])
            if np.prod(new) == size:
                attrs = self.random.choice([{}, {}, {"contiguous": True}])
                return Known(self.emit(ops.reshape, value, *map(self.integer, new), **attrs), new, is_writable)
        if kind == "other" and value.dtype.kind == "c":
            part = self.random.choice(["real", "imag"])
            return Known(self.emit(ops.complex_part, value, part=part), shape, is_writable)
        if kind == "other" and len(shape) == 2:
            square = self.window(known, [min(shape)] * 2)
            return Known(self.emit(ops.diagonal, square.value), square.shape[1:], is_writable)
        if kind == "other" and len(shape) == 1 and shape[0] > 2:
            sizes = (shape[0] - 2, 3)
            return Known(self.emit(ops.windows, value, *map(self.integer, sizes), axis=0), sizes, False)
        return self.window(known, [self.random.choice([n, max(n - 1, 0), n // 2]) for n in shape])

    def compute(self, known):
        value, shape, _ = known
        dtype = value.dtype
        function = self.random.choice(["add", "multiply", "maximum", "subtract", "where", "copy", "cast", "iota"])
        if function == "copy":
            return Known(self.emit(ops.copy, value), shape)
        if function == "cast":
            return Known(self.emit(ops.copy, self.cast(value, self.random.choice(self.dtypes))), shape)
        if function == "iota":
            return Known(self.apply("bitwise_and", self.emit(ops.iota, self.integer(shape[0])), constant(3)), shape[:1])
        other = self.shaped(shape, dtype)
        if self.scalars and self.random.random() < 0.3:
            other = self.cast(self.random.choice(self.scalars), dtype)
        if function == "where":
            return Known(self.apply("where", self.shaped(shape, np.dtype(bool)), value, other), shape)
        if (function, dtype.kind) in (("subtract", "b"), ("maximum", "c")):
            function = "add"
        result = self.apply(function, value, other)
        return Known(self.bounded(result) if function == "multiply" else result, shape)

    def write(self, known):
        if known.is_writable:
            target = self.window(known, [self.random.choice([n, n, max(n - 1, 0)]) for n in known.shape])
            if self.random.random() < 0.3:
                target = known
            source = self.shaped(target.shape, target.value.dtype)
            if self.random.random() < 0.6:
                source = self.bounded(self.apply("add", target.value, source))
            self.builder.emit_all(ops.write, target.value, source)

    def fold(self, known):
        value, shape, _ = known
        kind, axis = self.random.choice(["reduce"] * 3 + ["arg", "scan"]), self.random.randrange(len(shape))
        function = self.random.choice(["add", "add", "maximum", "minimum", "fmax"] if all(shape) else ["add"])
        if kind == "scan":
            return Known(self.bounded(self.emit(ops.scan, value, function=function, axis=axis)), shape)
        axes = tuple(sorted({axis, *self.random.choices(range(len(shape)), k=self.random.choice([0, 0, 2]))}))
        if kind == "arg" and all(shape):
            axes, result = (axis,), self.emit(ops.arg_extreme, value, largest=self.random.random() < 0.5, axis=axis)
        else:
            result = self.emit(ops.reduce, value, function=function, axes=axes)
        self.scalars += [result] * (not result.tensor.is_array)
        return Known(self.bounded(result), tuple(n for a, n in enumerate(shape) if a not in axes))

    def normalize(self, known):
        value, shape, _ = known
        if len(shape) < 2 or value.dtype.kind == "b":
            return None
        totals = self.bounded(self.emit(ops.reduce, value, function="add", axes=(len(shape) - 1,)))
        column = self.emit(ops.slice_, totals, axes=("all",) * (len(shape) - 1) + ("new",))
        lengths = [self.builder.length(value, axis) for axis in range(len(shape))]
        return Known(self.apply("subtract", value, self.emit(ops.broadcast, column, *lengths)), shape)

    def indices(self, known):
        count = self.random.choice(self.lengths) * all(known.shape)
        indices = []
        for axis in range(self.random.randint(1, len(known.shape))):
            length = max(known.shape[axis], 1)
            data = self.rng.integers(-length, length + (self.random.random() < 0.05), count)
            index = self.param(data, type_of(data)) if self.random.random() < 0.5 else constant(data)
            indices.append(self.emit(ops.check_index, index, self.builder.length(known.value, axis), axis=axis))
        return indices, (count, *known.shape[len(indices) :])

    def gather(self, known):
        indices, shape = self.indices(known)
        return Known(self.emit(ops.gather, known.value, *indices), shape)

    def scatter(self, known):
        if known.is_writable:
            indices, shape = self.indices(known)
            source, function = self.shaped(shape, known.value.dtype), self.random.choice([None, "add"])
            self.builder.emit_all(ops.scatter, known.value, source, *indices, function=function)

    def mask(self, known):
        positions = self.builder.emit_all(ops.nonzero, self.shaped(known.shape, np.dtype(bool)))
        picked = self.emit(ops.gather, known.value, *positions)
        self.scalars += [self.emit(ops.reduce, each, function="add", axes=(0,)) for each in positions]
        self.scalars[-len(positions) :] = [
            self.apply("remainder", s, constant(5)) for s in self.scalars[-len(positions) :]
        ]
        if known.is_writable:
            doubled = self.bounded(self.apply("add", picked, picked))
            self.builder.emit_all(ops.scatter, known.value, doubled, *positions, function=None)

    def item(self, known):
        if not all(known.shape):
            return None
        first, second = ([self.integer(self.random.randrange(n)) for n in known.shape] for _ in range(2))
        item = self.emit(ops.item, known.value, *first)
        if known.is_writable:
            self.builder.emit_all(ops.set_item, known.value, item, *second)
        count = self.random.choice([1, 3, 11])
        others = [constant(item.dtype.type(number % 4)) for number in range(count - 1)]
        return Known(self.emit(ops.pack, *others, item), (count,))

    def product(self, known):
        if len(known.shape) < 2:
            return None
        shape = (*known.shape[:-2], known.shape[-1], self.random.choice([1, *self.lengths]))
        product = self.emit(ops.matmul, known.value, self.shaped(shape, known.value.dtype))
        return Known(self.bounded(product), (*known.shape[:-1], shape[-1]))

    def join(self, known):
        axis, shape = self.random.randrange(len(known.shape)), list(known.shape)
        shape[axis] = self.random.choice([1, 2])
        other = self.shaped(tuple(shape), known.value.dtype)
        shape[axis] += known.shape[axis]
        return Known(self.emit(ops.concatenate, self.integer(shape[axis]), known.value, other, axis=axis), tuple(shape))

    def host(self, known):
        if known.is_writable and self.random.random() < 0.5:
            call = HostCall("flip", lambda x: x.__setitem__(..., x[::-1].copy()), (Operand(0),), writes=(0,))
            self.builder.append(ops.host, [known.value], [], call=call)
            return None
        call = HostCall("roll", np.roll, (Operand(0), 1))
        return Known(*self.builder.append(ops.host, [known.value], [known.value.type], call=call), known.shape)

    def alike(self, known):
        """An array of the same shape and dtype: the same one, another, a view or a new one."""
        same = [each for each in self.arrays if (each.shape, each.value.dtype) == (known.shape, known.value.dtype)]
        other = self.random.choice([each for each in same if each.is_writable] or [None])
        if other is None or self.random.random() < 0.4:
            return self.emit(ops.copy, self.bounded(self.shaped(known.shape, known.value.dtype)))
        return self.window(other, known.shape).value if self.random.random() < 0.3 else other.value

    def slot(self, known, *values):
        axes = zip(*(value.tensor.shape for value in values))
        shape = tuple(axis[0] if all(isinstance(e, int) for e in axis) else Dim() for axis in axes)
        return array_type(known.value.dtype, shape)

    def nested(self, block, like, given=()):
        depth, arrays, scalars = self.depth, self.arrays, self.scalars
        self.arrays, self.scalars = [*arrays, *given], list(scalars)
        with self.builder.inside(block):
            self.steps(self.random.randint(1, 4), depth - 1)
            block.yields += [self.alike(known) for known in like]
        self.depth, self.arrays, self.scalars = depth, arrays, scalars

    def branch(self, known):
        test, blocks = self.apply("equal", self.zero, constant(self.random.randrange(2))), [Block(), Block()]
        for block in blocks:
            self.nested(block, [known])
        slot = self.slot(known, *(block.yields[0] for block in blocks))
        return Known(*self.builder.append(ops.if_, [test], [slot], blocks), known.shape)

    def loop(self, known):
        like = [known, self.random.choice([known, self.pick()])]
        initial = [self.alike(each) for each in like]
        body = Block([Value(PYTHON_INT), *(Value(array_type(v.dtype, tuple(Dim() for _ in v.shape))) for v in initial)])
        if not self.open_share:
            for param, each in zip(body.params[1:], like):
                param.type = array_type(param.dtype, each.shape)
        body.yields.append(constant(True))
        self.nested(body, like, [Known(param, each.shape) for param, each in zip(body.params[1:], like)])
        types = [param.type.with_new_dims() for param in body.params[1:]]
        results = self.builder.append(ops.for_, [self.integer(self.random.choice([0, 2, 3])), *initial], types, [body])
        self.arrays += [Known(result, each.shape) for result, each in zip(results, like)]

    def through_list(self, known):
        entries = [self.alike(known) for _ in range(3)]
        items = self.emit(ops.list_new, item=self.slot(known, *entries))
        for position, entry in zip((0, 0, 1), entries):
            self.builder.emit_all(ops.list_insert, items, entry, self.integer(position))
        self.builder.emit_all(ops.list_set, items, entries[0], self.integer(0))
        self.builder.emit_all(ops.list_delete, items, self.integer(self.random.randrange(3)))
        self.arrays.append(Known(self.emit(ops.list_get, items, self.integer(1)), known.shape))
        self.write(self.arrays[-1])
        if len(known.shape) > 2 - self.large:
            return None
        shape = (2, *known.shape)
        return Known(self.emit(ops.list_stack, items, *map(self.integer, shape), dtype=known.value.dtype), shape)
