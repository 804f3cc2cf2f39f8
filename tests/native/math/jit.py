"""Compiles one elementwise function into a loop over arrays."""

import ctypes

import numpy as np
from llvmlite import binding, ir

from dy2static.common import system
from dy2static.runtime.native.machine import _missing_functions
from dy2static.runtime.native.math.lanes import element_type

binding.initialize_native_target()
binding.initialize_native_asmprinter()


def planes(array):
    """The contiguous real arrays that hold an array."""
    return [np.ascontiguousarray(part) for part in ((array.real, array.imag) if array.dtype.kind == "c" else (array,))]


class Loop:
    """`emit(builder, operands)` on `width` lanes at a time; a width of 0 means scalars."""

    def __init__(self, emit, dtypes, result_dtype, width, *, portable=False):
        self.width, self.result_dtype = width, np.dtype(result_dtype)
        parts = [[plane.dtype for plane in planes(np.zeros(0, dtype))] for dtype in (*dtypes, result_dtype)]
        module, size = ir.Module(), ir.IntType(64)
        signature = ir.FunctionType(ir.VoidType(), [size] + [ir.PointerType()] * sum(map(len, parts)))
        function = ir.Function(module, signature, "loop")
        entry, body = function.append_basic_block(), function.append_basic_block()
        self.builder = builder = ir.IRBuilder(entry)
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(size)
        pointers = iter(function.args[1:])
        *inputs, output = [[(self.address(next(pointers), index, part), part) for part in each] for each in parts]
        operands = [tuple(self.load(*place) for place in places) for places in inputs]
        result = emit(builder, [operand if len(operand) == 2 else operand[0] for operand in operands])
        for value, (address, dtype) in zip(result if len(output) == 2 else [result], output):
            builder.store(builder.zext(value, self.stored(dtype)) if dtype.kind == "b" else value, address, align=1)
        following, done = builder.add(index, size(width or 1)), function.append_basic_block()
        index.add_incoming(size(0), entry)
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, function.args[0]), body, done)
        ir.IRBuilder(done).ret_void()

        cpu = {"cpu": binding.get_host_cpu_name(), "features": binding.get_host_cpu_features().flatten()}
        machine = binding.Target.from_default_triple().create_target_machine(jit=True, **({} if portable else cpu))
        self.module = binding.parse_assembly(str(module))
        self.module.verify()
        for declared in (each.name for each in self.module.functions if each.is_declaration and system.IS_WINDOWS):
            if address := _missing_functions().get(declared) or system.c_function(declared):
                binding.add_symbol(declared, address)
        self.engine = binding.create_mcjit_compiler(self.module, machine)
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(function.args))
        self.run = prototype(self.engine.get_function_address("loop"))

    def lanes_of(self, element):
        return ir.VectorType(element, self.width) if self.width else element

    def stored(self, dtype):
        return self.lanes_of(ir.IntType(8) if dtype.kind == "b" else element_type(dtype))

    def address(self, pointer, index, dtype):
        return self.builder.gep(pointer, [index], source_etype=ir.IntType(8 * dtype.itemsize))

    def load(self, address, dtype):
        value = self.builder.load(address, typ=self.stored(dtype), align=1)
        return self.builder.trunc(value, self.lanes_of(ir.IntType(1))) if dtype.kind == "b" else value

    def __call__(self, *arrays):
        count = len(arrays[0])
        inputs = [plane for array in arrays for plane in planes(np.resize(array, count + self.width))]
        outputs = planes(np.zeros(count + self.width, self.result_dtype))
        self.run(count, *(plane.ctypes.data for plane in inputs + outputs))
        return np.stack(outputs, axis=1).view(self.result_dtype).ravel()[:count]
