"""Compiled models on disk: safetensors, with the graph as JSON in its metadata. No pickle."""

import importlib
import json
import pkgutil
import zlib
from collections.abc import Mapping
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

import compiler.ops
from compiler.errors import UserError, first_line
from compiler.files import write_atomically
from compiler.graph import Graph, Op, Quantisation

FORMAT_VERSION = 2
METADATA_KEY = "fpga-rcnn"
_FORMAT_1_TYPES = {
    "weight": "int8",
    **dict.fromkeys(("shift", "table"), "uint8"),
    **dict.fromkeys(("bias", "tables", "halves"), "int32"),
}
"""Its checksum covers the tensors' bytes, and not what they are read as."""


def save_model(path: Path, graph: Graph, details: Mapping[str, Any]) -> None:
    """Write a graph, with ``details`` (any JSON) of how a host is to use it."""
    tensors, ops = {}, []
    for index, op in enumerate(graph.ops):
        plain = {"type": type(op).__name__}
        for field in fields(op):
            value = getattr(op, field.name)
            if isinstance(value, torch.Tensor):
                tensors[f"{index}.{field.name}"] = value.clone(
                    memory_format=torch.contiguous_format
                )
            else:
                plain[field.name] = value
        ops.append(plain)
    model = {
        "inputs": graph.inputs,
        "ops": ops,
        "outputs": graph.outputs,
        "quantisation": {name: astuple(q) for name, q in graph.quantisation.items()},
        "details": details,
    }
    header = {
        "version": FORMAT_VERSION,
        "crc32": _checksum(model, tensors, FORMAT_VERSION),
        "model": model,
    }
    write_atomically(path, safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(header)}))


def load_model(path: Path) -> tuple[Graph, dict[str, Any]]:
    """The graph and the details that were saved. JSON's lists come back as tuples."""
    if not path.is_file():
        raise UserError(f"cannot read {path}: there is no such model file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if METADATA_KEY not in metadata:
                raise UserError(f"{path} is not a compiled model; `fpga-rcnn compile` makes one")
            header = json.loads(metadata[METADATA_KEY])
            if header["version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} is in the newer format {header['version']}, and this fpga-rcnn "
                    f"reads format {FORMAT_VERSION}: upgrade it"
                )
            tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
        if header["crc32"] != _checksum(header["model"], tensors, header["version"]):
            raise ValueError("its checksum is wrong")
        model = _with_tuples(header["model"])
        return _graph(model, tensors), model["details"]
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        reason = first_line(error)
        raise UserError(f"{path} is truncated, damaged or not a model file ({reason})") from None


def _graph(model: dict[str, Any], tensors: Mapping[str, torch.Tensor]) -> Graph:
    for key, tensor in tensors.items():
        index, name = key.split(".")
        model["ops"][int(index)][name] = tensor
    types = _op_types()
    return Graph(
        inputs=model["inputs"],
        ops=tuple(types[op.pop("type")](**op) for op in model["ops"]),
        outputs=model["outputs"],
        quantisation={name: Quantisation(*q) for name, q in model["quantisation"].items()},
    )


def _op_types() -> dict[str, type[Op]]:
    modules = pkgutil.iter_modules(compiler.ops.__path__, "compiler.ops.")
    return {
        name: member
        for module in modules
        for name, member in vars(importlib.import_module(module.name)).items()
        if isinstance(member, type) and issubclass(member, Op)
    }


def _checksum(model: Mapping[str, Any], tensors: Mapping[str, torch.Tensor], version: int) -> int:
    checksum = zlib.crc32(json.dumps(model).encode())
    for key in sorted(tensors):
        array = tensors[key].numpy()
        if version > 1:
            checksum = zlib.crc32(f"{key} {array.dtype} {array.shape}".encode(), checksum)
        elif array.dtype != _FORMAT_1_TYPES[key.partition(".")[2]]:
            raise ValueError(f"{key} has the wrong type")
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _with_tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_with_tuples, value))
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return value
