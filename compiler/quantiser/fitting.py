"""Refusing, before the work of quantising, a model that a board plainly cannot hold."""

from collections.abc import Sequence

from compiler.errors import UserError
from compiler.float_graph.layers import Activation, Affine, Layer, Multiply, op_of
from compiler.ops.pool import MaxPool
from compiler.readers.refusals import brief
from rtl.config import Target


def check_fits(layers: Sequence[Layer], target: Target) -> None:
    weights = sum(layer.weight.numel() for layer in layers if isinstance(layer, Affine))
    if weights > target.memory.size_bytes:
        raise UserError(
            f"the model is too big for {target.name}: its weights take {weights / 2**20:.0f} MB, "
            f"and the board's memory is {target.memory.size_bytes >> 20} MB"
        )
    general = [layer.name for layer in layers if _is_general(layer)]
    if general and not target.core.general_layers:
        raise UserError(
            f"{target.name} has no units for max pooling or for activations other than ReLU, "
            f"so it cannot run {brief(general, 6)}"
        )


def _is_general(layer: Layer) -> bool:
    if isinstance(layer, Affine):
        return bool(layer.curve)
    return isinstance(layer, Activation | Multiply) or isinstance(op_of(layer), MaxPool)
