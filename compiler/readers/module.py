"""Reading a torch module."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from compiler.errors import UserError, first_line
from compiler.readers.reading import Reading, read_either_way

Model = TypeVar("Model", bound=nn.Module)


class _Detaching(TorchFunctionMode):
    """Lets ``deepcopy`` pass computed tensors, such as a pruned weight or a kept activation."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside ``torch.compile`` and the wrappers for several GPUs."""
    while True:
        if type(model) in (nn.DataParallel, nn.parallel.DistributedDataParallel):
            model = model.get_submodule("module")
        elif "_orig_mod" in dict(model.named_children()):
            model = model.get_submodule("_orig_mod")
        else:
            return model


def for_inference(model: Model) -> Model:
    """A copy to work on, so that the user's own keeps its mode, type and device."""
    try:
        with _Detaching(), torch.inference_mode(False), warnings.catch_warnings(action="ignore"):
            twin = copy.deepcopy(model).to("cpu", torch.float32)
    except Exception as error:
        raise UserError(f"cannot copy the model: {first_line(error)}") from error
    # A module from torch.export has its mode built in, and refuses to be told.
    if not isinstance(twin, torch.fx.GraphModule) or "eval" not in vars(twin):
        twin.eval()
    return twin


def read_module(module: nn.Module, sizes: tuple[int, ...], **options: Any) -> Reading:
    """Read a module that ``for_inference`` gave, on one input of ``sizes``."""
    paths = {part: path for path, part in module.named_modules()}
    stack: list[nn.Module] = []

    def origin(operator: str) -> tuple[str, str]:
        part = next((part for part in reversed(stack) if part in paths), module)
        path, kind = paths[part], type(part).__name__.removeprefix("Parametrized")
        is_layer = any(
            base.__module__.startswith("torch.nn.modules.") for base in type(part).__mro__[:-2]
        )
        is_layer &= not isinstance(part, nn.Sequential)
        if path and (is_layer or operator in ("convolution", "addmm", "mm")):
            return path, kind
        return f"{path}.{operator}".lstrip("."), operator

    def run(x: Tensor) -> Any:
        with _eagerly():
            return module(x)

    def traced(x: Tensor) -> Any:
        def leave(*_: Any) -> None:
            stack.pop()

        with (
            register_module_forward_pre_hook(lambda part, _: stack.append(part)),
            register_module_forward_hook(leave, always_call=True),
        ):
            return run(x)

    name = "the module itself"
    return read_either_way(
        model=traced, origin=origin, sizes=sizes, oracle=run, oracle_name=name, **options
    )


@contextmanager
def _eagerly() -> Iterator[None]:
    """Compilers inside the model would hide its calls from the tracer."""
    with (
        torch.compiler.set_stance("force_eager"),
        torch.jit.optimized_execution(False),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
