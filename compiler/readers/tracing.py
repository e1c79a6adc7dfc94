"""Reading a torch module into float layers, through ``torch.export``."""

import logging
import warnings
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import fx, nn

from compiler.errors import UserError
from compiler.float_graph.layers import Elementwise, Layer
from compiler.graph import Shape
from compiler.readers.operators import OPERATORS
from compiler.readers.values import Call, Unsupported, Value, as_shape

# Two samples, so that the batch's dimension cannot be mistaken for another of size one.
BATCH = 2


@dataclass(frozen=True)
class Traced:
    layers: list[Layer]
    shapes: dict[str, Shape]
    outputs: list[Value]
    nesting: Any
    """What the module returns, with an index into ``outputs`` in place of each tensor."""


class Tracer:
    """Reads the parts of one model, giving each layer a name of its own and noting refusals."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self.refusals: dict[str, str] = {}
        self._stand_ins: set[str] = set()

    def refuse(self, path: str, reason: str) -> None:
        self.refusals.setdefault(path, reason)

    def error(self) -> UserError:
        listed = "; ".join(f"{path} ({reason})" for path, reason in self.refusals.items())
        return UserError(f"unsupported layers: {listed}")

    def trace(self, module: nn.Module, source: Value) -> Traced:
        """The layers of a module that takes one tensor. They are whole if nothing was refused."""
        exported = _export(module, torch.zeros(BATCH, *source.sizes))
        signature = exported.graph_signature
        stored = {**exported.state_dict, **exported.constants}
        known: dict[str, Any] = {
            spec.arg.name: stored[spec.target] if spec.target else source
            for spec in signature.input_specs
        }
        self._names.add(source.name)
        traced = Traced([], {source.name: source.shape}, [], None)
        for node in exported.graph.nodes:
            if node.op not in ("placeholder", "output"):
                known[node.name] = self._read(node, known, traced)
        outputs = [
            self._output(known.get(str(name)), source, traced) for name in signature.user_outputs
        ]
        nesting = exported.call_spec.out_spec.unflatten(range(len(outputs)))
        return Traced(traced.layers, traced.shapes, outputs, nesting)

    def _read(self, node: fx.Node, known: dict[str, Any], traced: Traced) -> Any:
        """A node's result: a constant, a value, or None if it follows from a refused one."""
        sources = [known[source.name] for source in node.all_input_nodes]
        result = node.meta.get("val")
        if result is None:
            return None
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda arg: known[arg.name])
        if callable(node.target) and all(isinstance(s, torch.Tensor) for s in sources):
            return node.target(*args, **kwargs)

        operator = getattr(node.target, "__name__", "control flow").split(".")[0].rstrip("_")
        path, kind = _origin(node, operator)
        if not isinstance(result, torch.Tensor):
            self.refuse(path, kind)
            return None
        call = Call(self._unused(path), tuple(result.shape), traced.layers, traced.shapes)
        if any(source is None for source in sources):
            return self._stand_in(call)
        try:
            if operator not in OPERATORS:
                raise Unsupported
            value = OPERATORS[operator](call, *args, **kwargs)
            if result.shape[:1] != (BATCH,):
                raise Unsupported("mixes the samples of a batch")
        except Unsupported as refusal:
            self.refuse(path, ": ".join([kind, *refusal.args]))
            return self._stand_in(call)
        self._names.add(value.name)
        return (
            self._stand_in(call) if value.name in self._stand_ins and not value.pending else value
        )

    def _stand_in(self, call: Call) -> Value:
        """A value in place of a refused one, so that later layers are judged on their own."""
        self._names.add(call.name)
        self._stand_ins.add(call.name)
        call.shapes[call.name] = as_shape(call.sizes)
        return Value.of(call.name, call.sizes)

    def _output(self, value: Any, source: Value, traced: Traced) -> Value:
        if not isinstance(value, Value) or value.pending or prod(value.sizes) != prod(value.shape):
            self.refuse("output", "it must be a tensor that a layer computes from the input")
            return source
        if value.name != source.name:
            return value
        copy = Elementwise.identity(self._unused("output"), source.name, source.shape.channels)
        self._names.add(copy.name)
        traced.layers.append(copy)
        traced.shapes[copy.name] = source.shape
        return value._replace(name=copy.name)

    def _unused(self, path: str) -> str:
        name, count = path, 1
        while name in self._names:
            count += 1
            name = f"{path}#{count}"
        return name


def _export(module: nn.Module, example: torch.Tensor) -> torch.export.ExportedProgram:
    # Export logs pages of its own internals on a failure, which the message below sums up.
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.export.export(module, (example,))
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        sizes = tuple(example.shape[1:])
        raise UserError(f"cannot trace the model on inputs of {sizes}: {reason}") from error
    finally:
        logging.disable(logging.NOTSET)


def _origin(node: fx.Node, operator: str) -> tuple[str, str]:
    """Where in the user's module a node comes from, and what to call it."""
    stack = node.meta.get("nn_module_stack") or {"": ("", "")}
    path, module_class = list(stack.values())[-1]
    kind = module_class.rpartition(".")[2]
    if path and (module_class.startswith("torch.nn.") or kind.lower().startswith(operator)):
        return path, kind
    if path and operator.startswith(("conv", "linear")):
        return path, kind
    return f"{path}.{operator}".lstrip("."), operator
