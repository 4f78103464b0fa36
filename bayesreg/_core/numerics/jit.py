"""Compiling kernels with numba: cached, free of the GIL, and only when a model first needs them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg._core.numerics.cache import KernelCache, address_of, symbol_name
from bayesreg._core.numerics.references import as_passed, lend

Array: TypeAlias = np.ndarray

NUMBER = types.float64
WHOLE = types.int64
FLAG = types.boolean
FLAGS = types.boolean[::1]
VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]
INDICES = types.int64[::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_REORDERED = {"reassoc", "contract", "nsz"}

# The kernels that Python starts, each with the types of its arguments, so that all can be compiled ahead of need.
ENTRIES: list[tuple[Any, tuple[Any, ...]]] = []


def _compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function, keeping the order of its arithmetic. Write 1 / x**2 in it: x**-2 raises an error at 0."""
    return _compile_lazily(function)


def vector_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that its loops vectorise. NaN and infinity keep their meaning."""
    return _compile_lazily(function, fastmath=_REORDERED)


def inner_kernel(function: Callable[..., Any]) -> Any:
    """A vector kernel for other kernels alone. It is compiled once, where numba would do so again in each caller.

    It only borrows its arguments, so it must not return a view of an array that its caller has made.
    """
    dispatcher = _compile_lazily(function, fastmath=_REORDERED, no_cpython_wrapper=True)

    def call(typing_context: Any, *given: Any) -> Any:
        wanted = tuple(map(as_passed, given))
        dispatcher.compile(wanted)
        compiled, name = dispatcher.overloads[wanted], symbol_name(function, wanted)
        binding.add_symbol(name, address_of(compiled))

        def emit(context: Any, builder: Any, called_as: Any, operands: Any) -> Any:
            kind = context.call_conv.get_function_type(compiled.signature.return_type, wanted)
            callee = cgutils.get_or_insert_function(builder.module, kind, name)
            return _emit_call(context, builder, callee, compiled.signature, called_as.args[0], operands[0])

        return compiled.signature.return_type(types.StarArgTuple.from_types(given)), emit

    call.__name__ = function.__name__
    callable_in_kernels = intrinsic(call)
    callable_in_kernels.dispatcher = dispatcher
    return callable_in_kernels


def inline_kernel(function: Callable[..., Any]) -> Any:
    """A vector kernel for other kernels alone, so short that a call would cost more than its work."""
    return _compile_lazily(function, fastmath=_REORDERED, no_cpython_wrapper=True, forceinline=True)


def takes(*arguments: Any) -> Callable[[Any], Any]:
    """Declare the types with which Python calls a kernel."""

    def declare(function: Any) -> Any:
        ENTRIES.append((getattr(function, "dispatcher", function), arguments))
        return function

    return declare


def _emit_call(context: Any, builder: Any, callee: Any, signature: Any, kinds: Sequence[Any], operands: Any) -> Any:
    """Write the machine code that calls a kernel with a tuple of values, in numba's own calling convention."""
    values = [
        lend(context, builder, kind, value) if as_passed(kind) == wanted else context.cast(builder, value, kind, wanted)
        for value, kind, wanted in zip(cgutils.unpack_tuple(builder, operands), kinds, signature.args, strict=True)
    ]
    status, value = context.call_conv.call_function(builder, callee, signature.return_type, signature.args, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return value


def _emit_call_by_address(signature: Any, context: Any, builder: Any, called_as: Any, operands: Any) -> Any:
    kind = context.call_conv.get_function_type(signature.return_type, signature.args)
    callee = builder.inttoptr(operands[0], kind.as_pointer())
    return _emit_call(context, builder, callee, signature, called_as.args[1], operands[1])


class Interface:
    """One signature that several kernels share, so that compiled code can `call(address, (argument, ...))` any of them.

    An address is a run-time number. Given the kernel itself, numba would compile the caller again for each one,
    and again in every process.
    """

    def __init__(self, result: Any, *arguments: Any) -> None:
        self.signature = result(*map(as_passed, arguments))
        self._addresses: dict[Any, int] = {}
        emit = functools.partial(_emit_call_by_address, self.signature)
        self.call: Any = intrinsic(lambda typing_context, address, values: (result(address, values), emit))

    def declare(self, function: Any) -> Any:
        """Note that this kernel is called so."""
        return takes(*self.signature.args)(function)

    def address(self, function: Any) -> int:
        """Where this kernel's code lies, once it is compiled or loaded. None has the address 0."""
        if function is None:
            return 0
        if function not in self._addresses:
            dispatcher = getattr(function, "dispatcher", function)  # It keeps the code alive.
            compiled = dispatcher.get_compile_result(self.signature)
            if compiled.signature.return_type != self.signature.return_type:
                raise TypeError(f"{dispatcher.__name__} must return {self.signature.return_type}.")
            self._addresses[function] = address_of(compiled)
        return self._addresses[function]


@intrinsic
def _call_procedure(typing_context: Any, address: Any, values: Any) -> Any:
    return types.void(address, values), functools.partial(_emit_call_by_address, types.void(*map(as_passed, values)))


@kernel
def _enter(address: int, arguments: tuple[Any, ...]) -> None:
    _call_procedure(address, arguments)


def driver(*kinds: Any) -> Callable[[Callable[..., None]], Callable[[], Callable[..., None]]]:
    """An inner kernel that Python may start, as `name()(argument, ...)`. The first call compiles or loads it.

    It takes its arguments' types on trust, since inferring them takes longer than a short run.
    """

    def decorate(function: Callable[..., None]) -> Callable[[], Callable[..., None]]:
        interface, packed = Interface(types.void, *kinds), (WHOLE, types.Tuple(kinds))
        inner = interface.declare(inner_kernel(function))
        takes(*packed)(_enter)

        @functools.cache
        def ready() -> Callable[..., None]:
            enter, address = _enter.compile(packed), interface.address(inner)
            return lambda *arguments: enter(address, arguments)

        return ready

    return decorate


def as_vector(values: Any) -> Array:
    """A fresh float64 array in the one layout that kernels are compiled for."""
    return np.array(values, dtype=np.float64, order="C")


@inner_kernel
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@inner_kernel
def add_multiple(target: Array, multiple: float, source: Array) -> None:
    for i in range(target.size):
        target[i] += multiple * source[i]


@inner_kernel
def copy_into(target: Array, source: Array) -> None:
    # Not `target[:] = source`, whose shape check takes seconds to compile.
    for i in range(target.size):
        target[i] = source[i]
