"""Named tuples of arrays, passed between kernels by reference.

Numba passes a tuple field by field, and counts a reference to each array in it at every use. For a chain's state that
is hundreds of values a call, which are slow to compile and to run. A `Reference` is one pointer, with the same
attributes as its tuple. Whoever made the tuple keeps it alive, and unchanged, for the length of the call.
"""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

_RECORDS: set[type] = set()


def record_type(record: Any, **fields: Any) -> Any:
    """Numba's type for a named tuple, from the types of its fields. Inner kernels will take it by reference."""
    _RECORDS.add(record)
    return types.BaseTuple.from_types([fields[name] for name in record._fields], record)


class Reference(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Reference({record})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return self.record.instance_class.__name__, ()


def as_passed(kind: Any) -> Any:
    """The type in which an inner kernel receives a value of this type."""
    return Reference(kind) if getattr(kind, "instance_class", None) in _RECORDS else types.unliteral(kind)


def lend(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Write the machine code that turns a value into an argument of type `as_passed(kind)`."""
    if isinstance(as_passed(kind), Reference) and not isinstance(kind, Reference):
        return cgutils.alloca_once_value(builder, value)
    return _disowned(context, builder, kind, value)


def _disowned(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With no owner, an array's or a generator's references are not counted. The counts are atomic, and so slow."""
    if isinstance(kind, types.Array | types.NumPyRandomGeneratorType):
        fields = cgutils.create_struct_proxy(kind)(context, builder, value)
        fields.meminfo = fields.meminfo.type(None)
        return fields._getvalue()
    for position, member in enumerate(kind.types if isinstance(kind, types.BaseTuple) else ()):
        part = _disowned(context, builder, member, builder.extract_value(value, position))
        value = builder.insert_value(value, part, position)
    return value


def _read(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    value = builder.load(pointer)
    # Otherwise a loop that writes to an array would look that array up again at every step, and not vectorise.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return _disowned(context, builder, kind, value)


@register_model(Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:
        return as_passed(kind.record[kind.record.fields.index(name)]) if name in kind.record.fields else None


@lower_getattr_generic(Reference)
def _get_field(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    position = kind.record.fields.index(name)
    member, place = kind.record[position], cgutils.gep_inbounds(builder, pointer, 0, position)
    return place if isinstance(as_passed(member), Reference) else _read(context, builder, member, place)


def _dereferenced(typing_context: Any, kind: Reference) -> Any:
    """The tuple that a reference points to, to be made part of another."""
    return kind.record(kind), lambda context, builder, _, values: _read(context, builder, kind.record, values[0])


dereferenced: Any = intrinsic(_dereferenced)
