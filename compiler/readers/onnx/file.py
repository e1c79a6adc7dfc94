"""Opening an ONNX file, and refusing one that is damaged, unsafe or too large."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto
from onnx.checker import ValidationError
from onnx.external_data_helper import load_external_data_for_model
from onnx.inliner import inline_local_functions

from compiler.errors import UserError, first_line
from compiler.readers.reading import FLOAT_TOLERANCE
from compiler.readers.refusals import brief

MAX_BYTES = 1 << 30
MAX_NODES = 20_000
OLDEST_OPSET = 9
STANDARD = ("", "ai.onnx")
HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = _load(path)
        graph = self.model.graph
        versions = [x.version for x in self.model.opset_import if x.domain in STANDARD]
        self.opset = max(versions, default=0)
        if self.opset < OLDEST_OPSET:
            raise UserError(
                f"{path} has opset {self.opset}; export it with {OLDEST_OPSET} or later"
            )
        # Old exporters list the weights among the inputs.
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        if len(inputs) != 1:
            names = brief([repr(value.name[:40]) for value in inputs], 4)
            raise UserError(f"{path} has {len(inputs)} inputs ({names}); a model must have one")
        self.input = inputs[0]
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        dims = self.input.type.tensor_type.shape.dim
        self.batch = max(dims[0].dim_value, 1) if dims else 1
        self.sizes = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in dims[1:])
        """Of one sample, with None for each that the file leaves open."""
        if len(dims) == 1 or len(dims) > 4:
            raise UserError(f"{path}'s input has {len(dims)} dimensions, not 2 to 4 with the batch")

    def fixed_sizes(self) -> tuple[int, ...]:
        sizes = tuple(size for size in self.sizes if size)
        if not sizes or sizes != self.sizes:
            raise UserError(f"{self.path} leaves its input's size open; give --size")
        return sizes

    @property
    def tolerance(self) -> float:
        """How far onnxruntime may be from float32, since it rounds as the file says."""
        graph = self.model.graph
        if any(node.op_type == "QuantizeLinear" for node in graph.node):
            return 0.3
        return 0.03 if any(x.data_type in HALF_TYPES for x in _tensors(graph)) else FLOAT_TOLERANCE


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """With those inside branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def _tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors, *_tensors(attribute.g))


def _load(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise UserError(f"cannot read {path}: there is no such file")
    _check_size(path, path.stat().st_size)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise UserError(f"{path} is truncated, or is not an ONNX file") from None
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise UserError(f"{path} is truncated, or is not an ONNX file")
    try:
        _load_external_data(model, path)
        model = inline_local_functions(model) if model.functions else model
    except (ValidationError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} or its external data is damaged: {first_line(error)}") from None
    if (count := sum(1 for _ in nodes_of(model.graph))) > MAX_NODES:
        raise UserError(f"{path} has {count:,} nodes, and the limit is {MAX_NODES:,}")
    return model


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    folder = path.parent.resolve()
    entries = (entry for tensor in _tensors(model.graph) for entry in tensor.external_data)
    files = {entry.value: folder / entry.value for entry in entries if entry.key == "location"}
    for name, file in files.items():
        if not file.resolve().is_relative_to(folder):
            raise UserError(f"{path} names external data outside its own folder: {name[:80]!r}")
        if not file.is_file():
            raise UserError(f"{path} needs its external data, {name[:80]!r}, beside it")
    _check_size(path, sum(file.stat().st_size for file in (path, *files.values())))
    load_external_data_for_model(model, str(folder))


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} takes {size >> 20:,} MB, and the limit is {MAX_BYTES >> 20:,} MB")
