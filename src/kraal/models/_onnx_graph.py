"""A small ONNX model, written straight to protobuf's wire format.

Actors build one at start-up, and importing the `onnx` package would take them two seconds. The
field numbers are those of onnx.proto.
"""

import struct
from itertools import starmap

import numpy as np
from numpy.typing import ArrayLike

INPUT, FLOAT = "input", 1
IR_VERSION, OPSET = 8, 17
ELEMENT_TYPES = {"float32": FLOAT, "uint8": 2}

Message = list[bytes | memoryview]  # in pieces, so that nesting never copies the weights


class Graph:
    """Operators in the order in which they run. The last one added gives the float32 output."""

    def __init__(self) -> None:
        self._fields: Message = []
        self._values = 0

    def add(
        self, operator: str, *inputs: str | ArrayLike, **attributes: float | tuple[int, ...]
    ) -> str:
        """Return the name of the result. An input is such a name, or an array or number."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self._new_name()
        node = _field(1, *names) + _field(2, output) + _field(4, operator)
        self._fields += _field(1, node + _field(5, *starmap(_attribute, attributes.items())))
        return output

    def serialise(self, example: np.ndarray) -> bytes:
        """Return a model whose input has the type and shape of `example`."""
        shape = _field(2, _field(1, *(_field(1, size) for size in example.shape)))
        source = _value(INPUT, _field(1, ELEMENT_TYPES[example.dtype.name]) + shape)
        result = _value(str(self._values), _field(1, FLOAT))
        graph = self._fields + _field(2, "policy") + _field(11, source) + _field(12, result)
        return b"".join(_field(1, IR_VERSION) + _field(8, _field(2, OPSET)) + _field(7, graph))

    def _constant(self, values: ArrayLike) -> str:
        array, name = np.asarray(values, "<f4"), self._new_name()
        data: Message = [array.ravel().data.cast("B")]
        tensor = _field(1, *array.shape) + _field(2, FLOAT) + _field(8, name) + _field(9, data)
        self._fields += _field(5, tensor)
        return name

    def _new_name(self) -> str:
        self._values += 1
        return str(self._values)


def _attribute(name: str, value: float | tuple[int, ...]) -> Message:
    if isinstance(value, tuple):
        return _field(1, name) + _field(8, *value) + _field(20, 7)
    if isinstance(value, int):
        return _field(1, name) + _field(3, value) + _field(20, 2)
    return _field(1, name) + _field(2, value) + _field(20, 1)


def _value(name: str, tensor_type: Message) -> Message:
    return _field(1, name) + _field(2, _field(1, tensor_type))


def _field(number: int, *values: float | str | Message) -> Message:
    pieces: Message = []
    for value in values:
        if isinstance(value, int):
            pieces += [_varint(number << 3), _varint(value % 2**64)]
        elif isinstance(value, float):
            pieces += [_varint(number << 3 | 5), struct.pack("<f", value)]
        else:
            content: Message = [value.encode()] if isinstance(value, str) else value
            pieces += [_varint(number << 3 | 2), _varint(sum(map(len, content))), *content]
    return pieces


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
