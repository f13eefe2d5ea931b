"""LLVM implementations of the `primitives`. Imported only when a kernel is compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from nnfs_cli.engine.arrays import CACHE_LINE
from nnfs_cli.engine.compile.primitives import HASH_ROUNDS
from nnfs_cli.engine.compile.target import IS_X86, get_vector_bytes

INT32, INT64 = ir.IntType(32), ir.IntType(64)
PANEL_BYTES = 512 * get_vector_bytes()
FLUSH_TO_ZERO, DENORMALS_ARE_ZERO = 0x8000, 0x0040


class VectorBlock(types.Type):
    """The Numba type of an array of SIMD vectors, which is faster than one wide LLVM vector."""

    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype, self.registers = dtype, registers
        self.width = registers * get_vector_bytes() * 8 // dtype.bitwidth
        super().__init__(f"vector_block({dtype}, {self.width})")


@register_model(VectorBlock)
class VectorBlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: VectorBlock) -> None:
        element = manager.lookup(block.dtype).get_value_type()
        register = ir.VectorType(element, block.width // block.registers)
        super().__init__(manager, block, ir.ArrayType(register, block.registers))


@type_callable(len)
def _infer_length_type(context: Any) -> Any:
    return lambda block: types.intp if isinstance(block, VectorBlock) else None


@lower_builtin(len, VectorBlock)
def _emit_length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return INT64(signature.args[0].width)


class Emitter:
    """An LLVM IR builder with helpers that several intrinsics share."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types = dict(zip(values, signature.args, strict=True))
        self.result = signature.return_type

    def get_array(self, value: Any) -> Any:
        return self.context.make_array(self.types[value])(self.context, self.builder, value)

    def make_result_array(self, data: Any, shape: Any) -> Any:
        order = 1 if self.result.layout == "F" else -1
        strides = [INT64(self.result.dtype.bitwidth // 8)]
        for length in shape[::order][:-1]:
            strides.append(self.builder.mul(strides[-1], length))
        array = self.context.make_array(self.result)(self.context, self.builder)
        populate_array(array, data, shape, strides[::order], strides[0], meminfo=None)
        return array._getvalue()

    def get_item_pointer(self, array: Any, *indices: Any, as_type: Any = None) -> Any:
        pointer = cgutils.get_item_pointer(
            self.context, self.builder, self.types[array], self.get_array(array), indices
        )
        return self.builder.bitcast(pointer, as_type.as_pointer()) if as_type else pointer

    def call_intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        prototype = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, prototype, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def shuffle_lanes(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))

    def broadcast_scalar(self, value: Any, count: int) -> Any:
        empty = ir.VectorType(value.type, count)(ir.Undefined)
        first_lane = self.builder.insert_element(empty, value, INT32(0))
        return self.shuffle_lanes(first_lane, empty, [0] * count)

    def map_registers(self, emit: Callable[..., Any], *blocks: Any) -> Any:
        """Apply `emit` to corresponding registers of `blocks`, and pack the results."""
        registers = [cgutils.unpack_tuple(self.builder, block) for block in blocks]
        results = [emit(*operands) for operands in zip(*registers, strict=True)]
        return cgutils.pack_array(self.builder, results)

    def locate_block(self, matrix: Any, row: Any, column: Any, block: Any) -> tuple[Any, list[Any]]:
        """Return whether `block` is within `matrix`, and each register's address and mask."""
        builder, register = self.builder, block.type.element
        rows, columns = cgutils.unpack_tuple(builder, self.get_array(matrix).shape)
        is_valid_row = builder.icmp_signed("<", row, rows)
        remaining = builder.select(is_valid_row, builder.sub(columns, column), INT64(0))
        start, locations = self.get_item_pointer(matrix, row, column, as_type=register), []
        count = register.count
        limits = self.broadcast_scalar(builder.trunc(remaining, INT32), count)
        for index in range(block.type.count):
            lanes = ir.VectorType(INT32, count)(list(range(index * count, (index + 1) * count)))
            address = builder.gep(start, [INT64(index)])
            locations.append((address, builder.icmp_signed("<", lanes, limits)))
        return builder.icmp_signed(">=", remaining, INT64(block.type.count * count)), locations


def define_intrinsic(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register `emit(emitter, *values)` as a Numba intrinsic. `result` is its return type."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def infer_signature(typing_context: Any, *arguments: Any) -> Any:
            returns = result if isinstance(result, types.Type) else result(*arguments)

            def generate_code(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                value = emit(Emitter(context, builder, returns(*arguments), values), *values)
                return context.get_dummy_value() if returns == types.void else value

            return returns(types.StarArgTuple.from_types(arguments)), generate_code

        return intrinsic(infer_signature)

    return decorate


def _get_type_suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


@define_intrinsic(lambda array_type, address, *shape: array_type.instance_type)
def make_array_view(e: Emitter, array_type: Any, address: Any, *shape: Any) -> Any:
    element = e.context.get_data_type(e.result.dtype)
    return e.make_result_array(e.builder.inttoptr(address, element.as_pointer()), shape)


@define_intrinsic(types.boolean)
def is_float32(e: Emitter, x: Any) -> Any:
    return ir.IntType(1)(x.type == ir.FloatType())


@define_intrinsic(lambda exponent: exponent)
def exp2(e: Emitter, exponent: Any) -> Any:
    is_single = exponent.type == ir.FloatType()
    integer, bias, shift = (INT32, 127, 23) if is_single else (INT64, 1023, 52)
    biased = e.builder.add(e.builder.fptosi(exponent, integer), integer(bias))
    return e.builder.bitcast(e.builder.shl(biased, integer(shift)), exponent.type)


@define_intrinsic(types.int32)
def hash24(e: Emitter, key: Any, counter: Any) -> Any:
    builder = e.builder
    bits = builder.mul(builder.trunc(counter, INT32), INT32(0x9E3779B9))
    bits = builder.xor(bits, builder.trunc(key, INT32))
    for shift, multiplier in HASH_ROUNDS:
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, INT32(shift))), INT32(multiplier))
    return builder.lshr(bits, INT32(8))


@define_intrinsic(types.void)
def call_address(e: Emitter, address: Any, *words: Any) -> None:
    prototype = ir.FunctionType(ir.VoidType(), [INT64] * len(words))
    e.builder.call(e.builder.inttoptr(address, prototype.as_pointer()), words)


@define_intrinsic(types.int64)
def load_word(e: Emitter, address: Any) -> Any:
    return e.builder.load(e.builder.inttoptr(address, INT64.as_pointer()))


@define_intrinsic(types.int64)
def atomic_read(e: Emitter, counters: Any, index: Any) -> Any:
    return e.builder.load_atomic(e.get_item_pointer(counters, index), "acquire", 8)


@define_intrinsic(types.void)
def atomic_increment(e: Emitter, counters: Any, index: Any) -> None:
    e.builder.atomic_rmw("add", e.get_item_pointer(counters, index), INT64(1), "acq_rel")


@define_intrinsic(types.boolean)
def atomic_compare_and_increment(e: Emitter, counters: Any, index: Any, ticket: Any) -> Any:
    next_ticket = e.builder.add(ticket, INT64(1))
    pointer = e.get_item_pointer(counters, index)
    exchange = e.builder.cmpxchg(pointer, ticket, next_ticket, "acq_rel", "acquire")
    return e.builder.extract_value(exchange, 1)


@define_intrinsic(types.int32)
def flush_denormals(e: Emitter) -> Any:
    mode_pointer = cgutils.alloca_once_value(e.builder, INT32(0))
    if IS_X86:
        e.call_intrinsic("x86.sse.stmxcsr", ir.VoidType(), mode_pointer)
    mode = e.builder.load(mode_pointer)
    _set_float_mode(e, e.builder.or_(mode, INT32(FLUSH_TO_ZERO | DENORMALS_ARE_ZERO)))
    return mode


def _set_float_mode(e: Emitter, mode: Any) -> None:
    if IS_X86:
        mode_pointer = cgutils.alloca_once_value(e.builder, mode)
        e.call_intrinsic("x86.sse.ldmxcsr", ir.VoidType(), mode_pointer)


restore_float_mode = define_intrinsic(types.void)(_set_float_mode)


@intrinsic(prefer_literal=True)
def make_zero_block(typing_context: Any, like: Any, registers: Any) -> Any:
    block = VectorBlock(like.dtype, registers.literal_value)
    return block(like, registers), lambda context, *_: context.get_constant_null(block)


@define_intrinsic(lambda block: types.Array(block.dtype, 2, "C"))
def allocate_panel(e: Emitter, block: Any) -> Any:
    width, size = e.types[block].width, e.result.dtype.bitwidth // 8
    depth = PANEL_BYTES // (width * size)
    data = cgutils.alloca_once(e.builder, block.type.element.element, depth * width)
    data.align = CACHE_LINE
    return e.make_result_array(data, [INT64(depth), INT64(width)])


@define_intrinsic(lambda matrix, row, column, zeros: zeros)
def load_vector_block(e: Emitter, matrix: Any, row: Any, column: Any, zeros: Any) -> Any:
    fits, locations = e.locate_block(matrix, row, column, zeros)
    register, block = zeros.type.element, cgutils.alloca_once(e.builder, zeros.type)
    name = f"masked.load.{_get_type_suffix(register)}.p0"
    with e.builder.if_else(fits, likely=True) as (inside, at_edge):
        with inside:
            loaded = [e.builder.load(start, align=1) for start, _ in locations]
            e.builder.store(cgutils.pack_array(e.builder, loaded), block)
        with at_edge:
            loaded = [
                e.call_intrinsic(name, register, start, INT32(1), mask, register(None))
                for start, mask in locations
            ]
            e.builder.store(cgutils.pack_array(e.builder, loaded), block)
    return e.builder.load(block)


@define_intrinsic(types.void)
def store_vector_block(e: Emitter, matrix: Any, row: Any, column: Any, block: Any) -> None:
    fits, locations = e.locate_block(matrix, row, column, block)
    parts = list(zip(cgutils.unpack_tuple(e.builder, block), locations, strict=True))
    with e.builder.if_else(fits, likely=True) as (inside, at_edge):
        with inside:
            for register, (start, _) in parts:
                e.builder.store(register, start, align=1)
        with at_edge:
            for register, (start, mask) in parts:
                name = f"masked.store.{_get_type_suffix(register.type)}.p0"
                e.call_intrinsic(name, ir.VoidType(), register, start, INT32(1), mask)


@define_intrinsic(lambda factor, block, total: block)
def multiply_add(e: Emitter, factor: Any, block: Any, total: Any) -> Any:
    register = block.type.element
    factors = e.broadcast_scalar(factor, register.count)
    name = f"fmuladd.{_get_type_suffix(register)}"
    return e.map_registers(partial(e.call_intrinsic, name, register, factors), block, total)


@define_intrinsic(lambda value, block, cap: block)
def clip_absolute_difference(e: Emitter, value: Any, block: Any, cap: Any) -> Any:
    builder, register = e.builder, block.type.element
    values, caps = (e.broadcast_scalar(scalar, register.count) for scalar in (value, cap))

    def clip_register(operand: Any) -> Any:
        name = f"fabs.{_get_type_suffix(register)}"
        differences = e.call_intrinsic(name, register, builder.fsub(values, operand))
        return builder.select(builder.fcmp_ordered("<", differences, caps), differences, caps)

    return e.map_registers(clip_register, block)


@define_intrinsic(lambda a, b: a)
def maximum(e: Emitter, a: Any, b: Any) -> Any:
    builder = e.builder
    return e.map_registers(lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)


@define_intrinsic(lambda a, b, then, otherwise: then)
def select_equal(e: Emitter, *blocks: Any) -> Any:
    builder = e.builder
    return e.map_registers(
        lambda a, b, *branches: builder.select(builder.fcmp_ordered("==", a, b), *branches), *blocks
    )


@define_intrinsic(types.void)
def copy_block(
    e: Emitter, source: Any, row: Any, column: Any, panel: Any, top: Any, left: Any
) -> None:
    vector_type = ir.VectorType(e.context.get_data_type(e.types[panel].dtype), 4)
    columns = (e.builder.add(column, INT64(i)) for i in range(4))
    pointers = (e.get_item_pointer(source, row, index, as_type=vector_type) for index in columns)
    a, b, c, d = (e.builder.load(pointer, align=1) for pointer in pointers)
    interleaves, halves = ([0, 4, 1, 5], [2, 6, 3, 7]), ([0, 1, 4, 5], [2, 3, 6, 7])
    pairs = [(e.shuffle_lanes(a, b, lanes), e.shuffle_lanes(c, d, lanes)) for lanes in interleaves]
    transposed = [e.shuffle_lanes(*pair, lanes) for pair in pairs for lanes in halves]
    for i, vector in enumerate(transposed):
        target = e.get_item_pointer(panel, e.builder.add(top, INT64(i)), left, as_type=vector_type)
        e.builder.store(vector, target, align=1)
