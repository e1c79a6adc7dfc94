"""torchvision's and timm's models by name, with their checkpoints and their way with pictures."""

import pickle
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.models.detection.ssd import SSD
from torchvision.transforms import v2

from compiler.errors import UserError, first_line
from compiler.preparation import Preparation
from fpga_rcnn.images.picture_input import PictureInput

State = dict[str, torch.Tensor]

WRAPPING_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPING_PREFIXES = ("module.", "_orig_mod.", "model.")
_PATHS: list[Any] = [
    (stand_in, f"{module}.{name}")
    for module in ("pathlib", "pathlib._local")
    for name, stand_in in (("PosixPath", PurePosixPath), ("WindowsPath", PureWindowsPath))
]
TO_FLOATS = v2.Compose([v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)])


class NamedModel(NamedTuple):
    model: nn.Module
    prepare: Callable[[Image.Image], torch.Tensor]
    classes: list[str] | None = None
    """The published weights' class names."""


def load_named(name: str, checkpoint: Path | None, size: list[int] | None) -> NamedModel:
    """A model with the checkpoint's weights, or else its published ones, which are downloaded."""
    library, _, bare = name.replace("/", ":").rpartition(":")
    if library in ("", "torchvision") and bare in torchvision.models.list_models():
        return _from_torchvision(bare, checkpoint, size)
    if library in ("", "timm") and timm.is_model(bare):
        return _from_timm(bare, checkpoint, size)
    raise UserError(f"{name} is not the name of a torchvision or timm model")


def _from_timm(name: str, checkpoint: Path | None, size: list[int] | None) -> NamedModel:
    def build(**options: Any) -> nn.Module:
        return timm.create_model(name, pretrained=checkpoint is None, **options)

    model = _with_weights(name, build, checkpoint)
    config = timm.data.resolve_model_data_config(model)
    if size:
        config["input_size"] = (3, size[0], size[-1])
    channels, rows, columns = config["input_size"]
    prepare = PictureInput(
        size=(rows, columns),
        covered=(int(rows / config["crop_pct"]), int(columns / config["crop_pct"])),
        preparation=Preparation.from_shares(config["mean"], config["std"]),
        channels=channels,
        stretch=config["crop_mode"] == "squash",
        interpolation=config["interpolation"],
    )
    subset = None if checkpoint else timm.data.infer_imagenet_subset(model)
    if not subset:
        return NamedModel(model, prepare)
    known = timm.data.ImageNetInfo(subset)
    names = [known.index_to_description(n).split(",")[0] for n in range(known.num_classes())]
    return NamedModel(model, prepare, names)


def _from_torchvision(name: str, checkpoint: Path | None, size: list[int] | None) -> NamedModel:
    published = torchvision.models.get_model_weights(name)["DEFAULT"]
    is_detector = name.startswith(("fasterrcnn", "ssd"))
    if not is_detector and name not in torchvision.models.list_models(torchvision.models):
        raise UserError(f"{name} is not a classifier, a Faster R-CNN or an SSD")

    def build(**options: Any) -> nn.Module:
        if is_detector:
            options["weights_backbone"] = None
            if size and name.startswith("ssd"):
                raise UserError(f"{name} has a size of its own; leave --size out")
            if size:
                options |= {"min_size": min(size), "max_size": max(size)}
        weights = None if checkpoint else published
        return torchvision.models.get_model(name, weights=weights, **options)

    model = _with_weights(name, build, checkpoint)
    names = None if checkpoint else published.meta["categories"][is_detector:]
    if is_detector:
        return NamedModel(model, TO_FLOATS, names)
    preset = published.transforms()
    rows, columns = (size or preset.crop_size)[0], (size or preset.crop_size)[-1]
    margin = preset.resize_size[0] / preset.crop_size[0]
    prepare = PictureInput(
        size=(rows, columns),
        covered=(round(rows * margin), round(columns * margin)),
        preparation=Preparation.from_shares(preset.mean, preset.std),
        interpolation=preset.interpolation.value,
    )
    return NamedModel(model, prepare, names)


def _with_weights(name: str, build: Callable[..., nn.Module], checkpoint: Path | None) -> nn.Module:
    if checkpoint is None:
        try:
            return build()
        except Exception as error:
            reason = first_line(error)
            raise UserError(f"cannot get weights for {name} ({reason}); try --checkpoint") from None

    state = read_checkpoint(checkpoint)
    model = build()
    own = model.state_dict()
    resized = [key for key in own if key in state and own[key].shape != state[key].shape]
    if resized:
        # A fine-tuned model differs only in its last layers, of which the classifier comes first.
        classes = len(state[resized[0]])
        if isinstance(model, SSD):
            classes //= model.anchor_generator.num_anchors_per_location()[0]
        model = build(num_classes=classes)
    # MNASNet wants to be told its version. Layers with none accept old key names as well as new.
    versioned = OrderedDict(state)
    vars(versioned)["_metadata"] = {"": vars(own)["_metadata"][""]}
    try:
        model.load_state_dict(versioned)
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:150]
        raise UserError(f"{checkpoint} is not a checkpoint of {name}: {reason}") from None
    return model


def read_checkpoint(path: Path) -> State:
    """A state dict, unwrapped from whatever a training loop saved around it."""
    try:
        if path.suffix.lower() == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            # Training scripts save their options beside the weights; these classes run no code.
            with torch.serialization.safe_globals([Namespace, SimpleNamespace, *_PATHS]):
                state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"cannot read {path} as weights alone; save model.state_dict(), not other objects"
        ) from None
    except (RuntimeError, EOFError, KeyError, IndexError, safetensors.SafetensorError):
        raise UserError(f"{path} is truncated or is not a checkpoint") from None
    if isinstance(state, Mapping):
        wrapped: list[Any] = [state[key] for key in WRAPPING_KEYS if key in state]
        state = wrapped[0] if wrapped else state
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise UserError(f"{path} holds no state dict")
    for prefix in WRAPPING_PREFIXES:
        if all(key.startswith(prefix) for key in state):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)
