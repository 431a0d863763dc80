"""Numba types that hold a number or a 3-vector for each of four arms, in SIMD registers.

A rod's equations are long chains of 3-vector algebra, which LLVM does not vectorize over a batch by
itself. Written in these types they read as for one arm, and every instruction serves four.
"""

# mypy: allow-untyped-calls

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 4
_REGISTER = ir.VectorType(ir.DoubleType(), WIDTH)
_FUSE = ("contract",)
F = TypeVar("F", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[F], F]:
    """`njit` for code that allocates nothing, and so needs no reference counts."""
    lean: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Callable[[F], F], njit(**lean, **options))


inner = compiled(no_cpython_wrapper=True)
"""For functions that only compiled code calls."""


class Pack(types.Type):
    """`count` registers. Arithmetic broadcasts as in NumPy, and `@` is the dot product."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(name=f"Pack{count}")


@register_model(Pack)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pack) -> None:
        super().__init__(manager, kind, ir.ArrayType(_REGISTER, kind.count))


NUMBER, VECTOR = Pack(1), Pack(3)


def _registers(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    if isinstance(kind, Pack):
        return [builder.extract_value(value, index) for index in range(kind.count)]
    number, register = context.cast(builder, value, kind, types.float64), _REGISTER(None)
    for lane in range(WIDTH):
        register = builder.insert_element(register, number, ir.IntType(32)(lane))
    return [register]


def _define(function: Any, arity: int, emit: Callable[..., list[Any]], count: int = 0) -> None:
    """`emit` takes a builder and each argument's registers. Without `count` it broadcasts."""

    def result(*kinds: Any) -> Pack | None:
        if not all(isinstance(kind, Pack | types.Float) for kind in kinds):
            return None
        counts = [kind.count for kind in kinds if isinstance(kind, Pack)]
        return Pack(count or max(counts)) if count or counts else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [_registers(context, builder, *x) for x in zip(signature.args, values, strict=True)]
        if not count:
            parts = [part * (signature.return_type.count // len(part)) for part in parts]
        return cgutils.pack_array(builder, emit(builder, *parts))

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(function)(lambda context: typers[arity - 1])
    if function.__module__ == __name__:
        lower_builtin(function, *[types.Any] * arity)(lower)
    else:
        for kinds in ((Pack, Pack), (Pack, types.Float), (types.Float, Pack)):
            lower_builtin(function, *kinds)(lower)


def _each(instruction: str) -> Callable[..., list[Any]]:
    return lambda builder, a, b: [
        getattr(builder, instruction)(x, y, flags=_FUSE) for x, y in zip(a, b, strict=True)
    ]


_add, _subtract, _multiply = _each("fadd"), _each("fsub"), _each("fmul")


def _dot(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    x, y, z = _multiply(builder, a, b)
    return _add(builder, _add(builder, [x], [y]), [z])


def _cross(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    forward = _multiply(builder, a[1:] + a[:1], b[2:] + b[:2])
    return _subtract(builder, forward, _multiply(builder, a[2:] + a[:2], b[1:] + b[:1]))


def _root(builder: Any, a: list[Any]) -> list[Any]:
    kind = ir.FunctionType(_REGISTER, [_REGISTER])
    root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f64")
    return [builder.call(root, [x]) for x in a]


def _positive(builder: Any, a: list[Any]) -> list[Any]:
    return [builder.uitofp(builder.fcmp_ordered(">", x, _REGISTER(None)), _REGISTER) for x in a]


def number(value: Any) -> Any:
    """The same float in every lane."""


def vector(x: Any, y: Any, z: Any) -> Any:
    """From three floats or numbers."""


def cross(a: Any, b: Any) -> Any:
    """The cross product."""


def root(a: Any) -> Any:
    """The square root."""


def positive(a: Any) -> Any:
    """1 where `a` is above zero, and 0 elsewhere."""


for _functions, _emit in (
    ((operator.add, operator.iadd), _add),
    ((operator.sub, operator.isub), _subtract),
    ((operator.mul, operator.imul), _multiply),
    ((operator.truediv,), _each("fdiv")),
):
    for _function in _functions:
        _define(_function, 2, _emit)
_define(operator.matmul, 2, _dot, count=1)
_define(cross, 2, _cross, count=3)
_define(number, 1, lambda builder, a: a, count=1)
_define(vector, 3, lambda builder, x, y, z: x + y + z, count=3)
_define(root, 1, _root)
_define(positive, 1, _positive)


def _view(item: Pack, dropped: int) -> Any:
    def typed(typing: Any, array: Any) -> Any:
        kind = types.Array(item, array.ndim - dropped, "C", aligned=False)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            source = context.make_array(array)(context, builder, values[0])
            view = context.make_array(kind)(context, builder)
            context.populate_array(
                view,
                data=builder.bitcast(source.data, view.data.type),
                shape=cgutils.unpack_tuple(builder, source.shape)[: kind.ndim],
                strides=cgutils.unpack_tuple(builder, source.strides)[: kind.ndim],
                itemsize=context.get_constant(types.intp, 8 * WIDTH * item.count),
                meminfo=None,
            )
            return view._getvalue()

        return kind(array), emit

    return intrinsic(typed)


numbers = _view(NUMBER, 1)
"""A contiguous `[..., WIDTH]` array of floats, seen as an array of numbers."""
vectors = _view(VECTOR, 2)
"""A contiguous `[..., 3, WIDTH]` array of floats, seen as an array of vectors."""
