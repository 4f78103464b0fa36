"""Compiling kernels with numba: cached, free of the GIL, and only when a model first needs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesreg._core.numerics.cache import KernelCache

Array: TypeAlias = np.ndarray

NUMBER = types.float64
VECTOR = types.float64[::1]
MATRIX = types.float64[:, ::1]
INDICES = types.int64[::1]
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_REORDERED = {"reassoc", "contract", "nsz"}


def _compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function, keeping the order of its arithmetic. Write 1 / x**2 in it: x**-2 raises an error at 0."""
    return _compile_lazily(function)


def vector_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be reordered, so that its loops vectorise. NaN and infinity keep their meaning."""
    return _compile_lazily(function, fastmath=_REORDERED)


def inner_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A vector kernel for other kernels alone: Python must never call it.

    It has no entry points, which for a chain's state take longer to compile than the kernel does.
    """
    return _compile_lazily(function, fastmath=_REORDERED, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def inline_kernel(function: Callable[..., Any]) -> Any:
    """An inner kernel so short that passing it a chain's state, field by field, would cost more than its work."""
    return inner_kernel(function, forceinline=True)


class Interface:
    """One signature that several kernels share, so that compiled code can call any of them by its address.

    An address is a run-time number. Given the kernel itself, numba would compile the caller again for each one,
    and again in every process.
    """

    def __init__(self, result: Any, *arguments: Any) -> None:
        self.signature = result(*arguments)
        self._addresses: dict[Any, int] = {}
        self.call: Any = intrinsic(lambda typing_context, address, values: (result(address, values), self._emit_call))

    def address(self, function: Any) -> int:
        """Where this kernel's code lies, once it is compiled or loaded. None has the address 0."""
        if function is None:
            return 0
        if function not in self._addresses:
            compiled = function.get_compile_result(self.signature)  # The function keeps it alive.
            if compiled.signature.return_type != self.signature.return_type:
                raise TypeError(f"{function.__name__} must return {self.signature.return_type}.")
            self._addresses[function] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        return self._addresses[function]

    def _emit_call(self, context: Any, builder: Any, called_as: Any, operands: Any) -> Any:
        """Write the machine code for `call(address, (argument, ...))`, in numba's own calling convention."""
        result, wanted, convention = self.signature.return_type, self.signature.args, context.call_conv
        given = zip(cgutils.unpack_tuple(builder, operands[1]), called_as.args[1], wanted, strict=True)
        function = builder.inttoptr(operands[0], convention.get_function_type(result, wanted).as_pointer())
        values = [context.cast(builder, *each) for each in given]
        status, value = convention.call_function(builder, function, result, wanted, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value


def record_type(record: Any, **fields: Any) -> Any:
    """Numba's type for a named tuple, from the types of its fields."""
    return types.BaseTuple.from_types([fields[name] for name in record._fields], record)


def _borrow(typing_context: Any, value: Any) -> Any:
    """The same arrays and generators, or tuples of them, with no owner, so that passing them on counts no references.

    The counts are atomic, and took 40% of a small model's sweep. A kernel that is not inlined must borrow
    them again, so that the compiler sees that they have no owner. The caller must outlive every use.
    """

    def disown(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
            fields = cgutils.create_struct_proxy(kind)(context, builder, held)
            fields.meminfo = fields.meminfo.type(None)
            return fields._getvalue()
        for position, member in enumerate(getattr(kind, "types", ()) if isinstance(kind, types.BaseTuple) else ()):
            part = disown(context, builder, member, builder.extract_value(held, position))
            held = builder.insert_value(held, part, position)
        return held

    return value(value), lambda context, builder, signature, arguments: disown(context, builder, value, arguments[0])


borrowed: Any = intrinsic(_borrow)


def as_vector(values: Any) -> Array:
    """A fresh float64 array in the one layout that kernels are compiled for."""
    return np.array(values, dtype=np.float64, order="C")


@vector_kernel
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@vector_kernel
def add_multiple(target: Array, multiple: float, source: Array) -> None:
    for i in range(target.size):
        target[i] += multiple * source[i]


@kernel
def copy_into(target: Array, source: Array) -> None:
    # Not `target[:] = source`, whose shape check takes seconds to compile.
    for i in range(target.size):
        target[i] = source[i]
