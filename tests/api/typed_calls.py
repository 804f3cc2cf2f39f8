"""Checked by mypy, and never run. It fails if a type is lost, or if an error that is ignored here goes away."""

from typing import assert_type

from dy2static import StaticFunction, convert, host_op, nn, not_to_static, to_static


@to_static
def bare(x: float, *, n: int = 1) -> list[float]:
    return [x] * n


@to_static(backend="numpy")
def with_options(x: float) -> str:
    return str(x)


@host_op
def hosted(x: float) -> float:
    return x


@not_to_static
def plain(x: int) -> int:
    return x


class Model:
    @to_static
    def method(self, x: float) -> int:
        return int(x)

    @staticmethod
    @to_static
    def static(x: float) -> int:
        return int(x)

    @classmethod
    @to_static
    def of_class(cls, x: float) -> int:
        return int(x)


def check(model: Model, layer: nn.Linear) -> StaticFunction:
    assert_type(bare(1.0, n=2), list[float])
    assert_type(with_options(1.0), str)
    assert_type(convert(hosted)(1.0), float)
    assert_type(plain(1), int)
    assert_type(model.method(1.0), int)
    assert_type(Model.method(model, 1.0), int)
    assert_type(model.static(1.0), int)
    assert_type(Model.of_class(1.0), int)
    assert_type(model.method.code, str)
    assert_type(to_static(layer), nn.Linear)
    bare("1")  # type: ignore[arg-type]
    with_options()  # type: ignore[call-arg]
    model.method("1")  # type: ignore[arg-type]
    return bare
