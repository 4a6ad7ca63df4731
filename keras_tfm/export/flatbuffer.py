"""Rewrites a converted float32 `.tflite` file: smaller weights, each stored once.

The converter's own quantization stores a tied embedding twice, and its float16 would round the
sinusoids and the tokenizer's scores as well.
"""

import copy
from collections.abc import Iterator

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPS, _TYPES = schema.BuiltinOperator, schema.TensorType
_WEIGHT_INPUT = {_OPS.FULLY_CONNECTED: 1, _OPS.GATHER: 0}


def compact(content: bytes, quantize: str | None) -> bytes:
    """The file with its weight matrices in "int8", "float16" or as they are, and no debug names."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    entries = {signature.subgraphIndex for signature in model.signatureDefs}
    for number, graph in enumerate(model.subgraphs):
        uses = list(_weight_uses(model, graph))
        if quantize == "int8":
            _to_int8(model, graph, uses)
        elif quantize == "float16":
            _to_float16(model, graph, uses)
        ends = {*graph.inputs, *graph.outputs} if number in entries else ()
        for index, tensor in enumerate(graph.tensors):
            tensor.name = tensor.name if index in ends else None
            if tensor.quantization and tensor.quantization.scale is None:
                tensor.quantization = None
    model.metadata = None
    _share_buffers(model)
    builder = _SharingBuilder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _operation(model: schema.ModelT, op: schema.OperatorT) -> int:
    code = model.operatorCodes[op.opcodeIndex]
    return max(code.builtinCode, code.deprecatedBuiltinCode)


def _code_index(model: schema.ModelT, operation: int, version: int) -> int:
    for index, code in enumerate(model.operatorCodes):
        if (code.builtinCode, code.version) == (operation, version):
            return index
    model.operatorCodes.append(schema.OperatorCodeT(operation, None, version, operation))
    return len(model.operatorCodes) - 1


def _weight_uses(
    model: schema.ModelT, graph: schema.SubGraphT
) -> Iterator[tuple[schema.OperatorT, int]]:
    """Each product with a constant matrix, and each look-up in one, with the matrix's index."""
    for op in graph.operators:
        if (position := _WEIGHT_INPUT.get(_operation(model, op))) is not None:
            tensor = graph.tensors[op.inputs[position]]
            is_constant = model.buffers[tensor.buffer].data is not None
            if is_constant and tensor.type == _TYPES.FLOAT32 and len(tensor.shape) == 2:
                yield op, int(op.inputs[position])


def _matrix(model: schema.ModelT, tensor: schema.TensorT) -> np.ndarray:
    return model.buffers[tensor.buffer].data.view("<f4").reshape(tensor.shape)


def _store(model: schema.ModelT, tensor: schema.TensorT, values: np.ndarray, kind: int) -> None:
    model.buffers.append(schema.BufferT(values.reshape(-1).view("uint8")))
    tensor.buffer, tensor.type = len(model.buffers) - 1, kind


def _to_int8(
    model: schema.ModelT, graph: schema.SubGraphT, uses: list[tuple[schema.OperatorT, int]]
) -> None:
    """A scale for each row. An embedding's rows are the output product's, so both get one form."""
    for index in {index for _, index in uses}:
        tensor = graph.tensors[index]
        matrix = _matrix(model, tensor)
        scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / np.float32(127)
        _store(model, tensor, np.rint(matrix / scales[:, None]).astype("int8"), _TYPES.INT8)
        tensor.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=np.zeros(len(scales), "int64")
        )
    for op, _ in uses:
        if _operation(model, op) == _OPS.FULLY_CONNECTED:
            op.opcodeIndex = _code_index(model, _OPS.FULLY_CONNECTED, 12)
            op.builtinOptions.asymmetricQuantizeInputs = True
        else:  # Unlike GATHER, this turns the rows that it reads into floats.
            op.opcodeIndex = _code_index(model, _OPS.EMBEDDING_LOOKUP, 4)
            op.inputs, op.builtinOptions, op.builtinOptionsType = op.inputs[::-1].copy(), None, 0


def _to_float16(
    model: schema.ModelT, graph: schema.SubGraphT, uses: list[tuple[schema.OperatorT, int]]
) -> None:
    for index in sorted({index for _, index in uses}):
        tensor = graph.tensors[index]
        half = copy.copy(tensor)
        _store(model, half, _matrix(model, tensor).astype("<f2"), _TYPES.FLOAT16)
        tensor.buffer = 0
        graph.tensors.append(half)
        code = _code_index(model, _OPS.DEQUANTIZE, 3)
        graph.operators.insert(0, schema.OperatorT(code, [len(graph.tensors) - 1], [index]))


def _share_buffers(model: schema.ModelT) -> None:
    """Keeps one copy of each buffer that is still in use. Buffer 0 is the empty one."""
    numbers = {b"": 0}
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            data = model.buffers[tensor.buffer].data
            tensor.buffer = numbers.setdefault(
                b"" if data is None else data.tobytes(), len(numbers)
            )
    model.buffers = [
        schema.BufferT(np.frombuffer(data, "uint8") if data else None) for data in numbers
    ]


class _SharingBuilder(flatbuffers.Builder):
    """Writes equal vectors, such as shapes and scales, once, and aligns buffers as LiteRT needs."""

    def __init__(self) -> None:
        super().__init__(1 << 20)
        self._written: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        key = (x.dtype.str, x.tobytes())
        if key not in self._written:
            if x.dtype == "uint8":
                self.Prep(16, x.nbytes)
            self._written[key] = super().CreateNumpyVector(x)
        return self._written[key]
