"""A torch module or an ONNX file, which can be read at any input size."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from compiler.errors import UserError
from compiler.readers import Reading, for_inference, read_module
from compiler.readers.onnx import OnnxFile, read_onnx


class Source:
    def __init__(self, model: Any) -> None:
        self.read: Callable[[tuple[int, ...]], Reading]
        self._stated: tuple[int | None, ...] = ()
        if isinstance(model, nn.Module):
            self.read = partial(read_module, for_inference(model))
        elif isinstance(model, str | PathLike):
            file = OnnxFile(Path(model))
            self.read, self._stated = partial(read_onnx, file), file.sizes
        else:
            kind = type(model).__name__
            raise UserError(f"the model must be an nn.Module or an ONNX file's path, not a {kind}")

    @property
    def own_sizes(self) -> tuple[int, ...] | None:
        """Those of one input, if the model fixes them. Its decoding may hold for no others."""
        sizes = tuple(size for size in self._stated if size)
        return sizes if sizes and sizes == self._stated else None

    def sizes_for_pictures(self, size: Sequence[int] | None) -> tuple[int, ...]:
        """Those of one input, from ``--size`` and from what the model states."""
        stated = self._stated or (3, None, None)
        if len(stated) != 3:
            raise UserError(f"the model takes inputs of {stated}, which are not pictures")
        if not size:
            if not self.own_sizes:
                raise UserError("the model leaves its input's size open; give --size")
            return self.own_sizes
        if stated[2] in (1, 3) and stated[0] not in (1, 3):
            return size[0], size[-1], stated[2] or 3
        return stated[0] or 3, size[0], size[-1]
