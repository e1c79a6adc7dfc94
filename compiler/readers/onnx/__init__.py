"""Reading an ONNX file: its nodes are run in torch, under the same tracer as a module."""

from collections.abc import Sequence
from pathlib import Path

from compiler.readers.onnx.file import OnnxFile
from compiler.readers.onnx.interpreter import Interpreter
from compiler.readers.onnx.runtime import Runtime
from compiler.readers.reading import Reading, read_either_way

__all__ = ["OnnxFile", "read_onnx"]


def read_onnx(source: Path | OnnxFile, sizes: Sequence[int] | None = None) -> Reading:
    """Read a file at one sample's ``sizes``, which are its own unless given."""
    file = source if isinstance(source, OnnxFile) else OnnxFile(Path(source))
    interpreter = Interpreter(file)
    return read_either_way(
        model=interpreter,
        origin=interpreter.origin,
        sizes=tuple(sizes or file.fixed_sizes()),
        oracle=Runtime(file),
        oracle_name="onnxruntime",
        tolerance=file.tolerance,
        metadata=file.metadata,
    )
