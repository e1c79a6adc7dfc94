"""Running an ONNX graph in torch, node by node. Shapes and weights are plain tensors."""

from collections import ChainMap, Counter
from collections.abc import MutableMapping
from typing import Any

import onnx
from torch import Tensor

from compiler.errors import UserError, first_line
from compiler.readers.onnx.file import STANDARD, OnnxFile, nodes_of
from compiler.readers.onnx.operators import OPERATORS, Node, as_tensor
from compiler.readers.onnx.qdq import QDQ
from compiler.readers.onnx.windows import WINDOWS
from compiler.readers.refusals import brief

_KNOWN = ChainMap(OPERATORS, WINDOWS, QDQ)


class Interpreter:
    def __init__(self, file: OnnxFile) -> None:
        self._file, self._node = file, onnx.NodeProto()
        graph = file.model.graph
        unknown = Counter(
            node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"
            for node in _needed(graph)
            if node.domain not in STANDARD or node.op_type not in (*_KNOWN, "If")
        )
        if unknown:
            names = [" ".join(name.split())[:40] for name in unknown]
            has_attention = any("Attention" in name for name in unknown)
            reason = "; attention is not supported" * has_attention
            raise UserError(f"{file.path} has unsupported operators: {brief(names, 40)}{reason}")
        try:
            self._weights = {tensor.name: as_tensor(tensor) for tensor in graph.initializer}
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"{file.path} has a damaged weight: {first_line(error)}") from None
        self._makers = {name: node.op_type for node in nodes_of(graph) for name in node.output}

    def origin(self, _: str) -> tuple[str, str]:
        node = self._node
        return (node.name or f"{node.op_type}_{node.output[0]}").lstrip("/"), node.op_type

    def __call__(self, x: Tensor) -> Any:
        values = ChainMap({self._file.input.name: x}, self._weights)
        outputs = self._run(self._file.model.graph, values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _run(self, graph: onnx.GraphProto, values: MutableMapping[str, Any]) -> list[Any]:
        nodes = _needed(graph, within_branches=False)
        unread = Counter(name for node in _needed(graph) for name in node.input)
        unread.update(output.name for output in graph.output)
        for node in nodes:
            try:
                results = self._step(node, values)
            except UserError:
                raise
            except Exception as error:
                where = "{} ({})".format(*self.origin(""))
                raise ValueError(f"{where} fails: {first_line(error)}") from error
            values.update(zip(node.output, results, strict=False))
            unread.subtract(node.input)
            for name in {*node.input} - {""}:
                if not unread[name] and name in self._makers and graph is self._file.model.graph:
                    del values[name]
        return [values[output.name] for output in graph.output]

    def _step(self, node: onnx.NodeProto, values: MutableMapping[str, Any]) -> list[Any]:
        self._node = node
        inputs = [values[name] if name else None for name in node.input]
        options = {x.name: _decoded(onnx.helper.get_attribute_value(x)) for x in node.attribute}
        if node.op_type == "If":
            branch = options["then_branch" if inputs[0] else "else_branch"]
            own = {tensor.name: as_tensor(tensor) for tensor in branch.initializer}
            return self._run(branch, ChainMap(own, values))
        maker = self._makers.get(node.input[0], "") if node.input else ""
        context = Node(self._file.opset, len(node.output), maker, self._file.batch)
        result = _KNOWN[node.op_type](context, *inputs, **options)
        return list(result) if isinstance(result, tuple) else [result]


def _needed(graph: onnx.GraphProto, *, within_branches: bool = True) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in order."""
    wanted, found = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            inner = [x for attribute in node.attribute for x in nodes_of(attribute.g)]
            wanted.update(name for x in (node, *inner) for name in x.input)
            found += [*inner, node] if within_branches else [node]
    return found[::-1]


def _decoded(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return as_tensor(value)
    return value.decode() if isinstance(value, bytes) else value
