"""onnxruntime, as the judge of what a file computes."""

import copy
from functools import cached_property

import onnx
import onnxruntime
import torch
from torch import Tensor

from compiler.errors import UserError, first_line
from compiler.readers.onnx.file import OnnxFile

NEWEST_FORMAT, NEWEST_OPSET = 10, 24
"""onnxruntime refuses the onnx package's newest, which add only number types to what is read."""


class Runtime:
    def __init__(self, file: OnnxFile) -> None:
        self._file = file

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        # With no stated sizes, a fully convolutional file runs at any.
        model = copy.deepcopy(self._file.model)
        del model.graph.value_info[:]
        for value in (*model.graph.input, *model.graph.output):
            if value.name == self._file.input.name or value in model.graph.output:
                value.type.tensor_type.ClearField("shape")
        model.ir_version = min(model.ir_version, NEWEST_FORMAT)
        for opset in model.opset_import:
            opset.version = min(opset.version, NEWEST_OPSET)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, x: Tensor) -> list[Tensor]:
        file = self._file
        kind = onnx.helper.tensor_dtype_to_np_dtype(file.input.type.tensor_type.elem_type)
        batch = x.expand(file.batch, *x.shape[1:])
        batch = batch if kind.kind == "f" else batch.round()
        try:
            outputs = self._session.run(None, {file.input.name: batch.numpy().astype(kind)})
        except Exception as error:
            raise UserError(f"onnxruntime cannot run {file.path}: {first_line(error)}") from None
        tensors = map(torch.from_numpy, outputs)
        return [x.chunk(file.batch)[0] if x.dim() else x for x in tensors]
