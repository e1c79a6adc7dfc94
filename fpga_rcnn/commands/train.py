"""``fpga-rcnn train``: from labelled pictures to a model file for ``detect --model``."""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torchvision.models.detection import FasterRCNN

from boards.registry import TARGETS
from compiler.errors import UserError
from compiler.files import require_free, write_atomically
from compiler.ops.boxes import MAX_CLASSES
from fpga_rcnn import api
from fpga_rcnn.commands.dataset_options import add_dataset, open_layout
from fpga_rcnn.commands.interruption import interruptible
from fpga_rcnn.commands.options import add_force
from fpga_rcnn.datasets.holding_out import HELD_OUT, for_training
from fpga_rcnn.datasets.layouts import TRAINING_SPLITS
from fpga_rcnn.datasets.names import match_names
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.faster_rcnn import LONG_SIDE, mobilenet_faster_rcnn
from fpga_rcnn.models.loading import copy_weights, fit_norms, load_detector
from fpga_rcnn.training import frame_rate, provenance
from fpga_rcnn.training.augment import Views
from fpga_rcnn.training.examples import write_examples
from fpga_rcnn.training.geometry import Geometry
from fpga_rcnn.training.recipe import FROM_DETECTOR, Recipe, default_recipe
from fpga_rcnn.training.trainer import Trainer
from fpga_rcnn.training.validation import Validation
from rtl.config import DEFAULT_TARGET

IMAGENET = "imagenet"
SETTINGS = {
    "epochs": "passes over the data",
    "batch_size": "pictures a step",
    "learning_rate": "AdamW's, at its peak",
    "frozen_stages": "backbone stages left as they are, from 0 to 8",
    "augmentation": "from 0 (flips and mild zooms) to 1 (mosaics, blends and strong colours)",
    "teaching": "how much to learn from DINOv2's view of each picture; 3 suits photos",
    "blend": "the share of the --start model, of the same classes, to mix into the result",
    "backbone_blend": "the same for the backbone alone, from any --start; 0.5 suits a long run",
    "seed": "of the new weights and the augmentation",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, "train, or the only one")
    add = parser.add_argument
    add("--out", type=Path, default="detector.safetensors", help="default: %(default)s")
    add("--float-out", type=Path, metavar="FILE", help="also write the float model's weights")
    add_force(parser)
    add(
        "--start",
        default=str(SHIPPED_DETECTOR),
        metavar=f"FILE|{IMAGENET}",
        help="an earlier model, or timm's ImageNet backbone (default: the shipped detector)",
    )
    add("--board", default=DEFAULT_TARGET, choices=TARGETS)
    add("--size", type=int, metavar="N", help="the input's long side (default: by the labels)")
    add("--tile", type=int, metavar="N", help="cut pictures into tiles (default: by the labels)")
    add(
        "--turns",
        action=argparse.BooleanOptionalAction,
        help="turn views every way, for things seen from above (default: by the labels)",
    )
    for name, meaning in SETTINGS.items():
        default = getattr(FROM_DETECTOR, name)
        add(
            f"--{name.replace('_', '-')}", type=type(default), help=f"{meaning} (usually {default})"
        )
    parser.epilog = "After an interruption, the same command goes on from where it stopped."


def run(args: argparse.Namespace) -> int:
    _check_outputs(args)
    given = {name: value for name in SETTINGS if (value := getattr(args, name)) is not None}
    replace(FROM_DETECTOR, **given)  # Refuses bad settings before the data set is read.
    layout = open_layout(args)
    split = layout.choose(args.split, TRAINING_SPLITS)
    dataset, held_name, held = for_training(layout, split)
    classes = dataset.classes
    if len(classes) >= MAX_CLASSES:
        raise UserError(f"{args.dataset} has {len(classes)} classes; the most is {MAX_CLASSES - 1}")
    start = None if args.start == IMAGENET else load_detector(Path(args.start))
    goes_on = bool(start and len(match_names(classes, start.classes)) == len(classes))
    if args.blend and not goes_on:
        raise UserError("--blend needs a --start model that has all of the data set's classes")
    print(f"{len(dataset.samples)} pictures of split {split}; classes: {', '.join(classes)}")
    if held_name == HELD_OUT:
        print(f"there is no separate validation split, so {len(held.samples)} more are held out")
    geometry = _choose_geometry(args, dataset, start if goes_on else None)
    if args.teaching and geometry.crops:
        raise UserError("--teaching needs views of whole pictures, and these objects need crops")
    views = sum(geometry.views_to_cover(sample.size) for sample in dataset.samples)
    recipe = replace(default_recipe(views, imagenet=not start, crops=geometry.crops), **given)

    validation = Validation(held_name, held, classes, geometry)
    model, trainer, calibration = _train(args, dataset, geometry, recipe, start, validation)
    if args.float_out:
        weights = {name: value.contiguous() for name, value in model.state_dict().items()}
        write_atomically(args.float_out, safetensors.torch.save(weights))
    detector = api.compile(model, calibration, args.board, classes=classes)
    assert isinstance(detector, api.Detector)
    seen = {sample.fingerprint for sample in dataset.samples}
    detector = provenance.remember(
        detector, geometry, seen | (provenance.trained_on(start) if start else set())
    )
    detector.save(args.out)
    _checkpoint(args).unlink()
    print(f"wrote {args.out}", flush=True)
    validation.report(model, detector, trainer, args.out.with_name(f"{args.out.stem}-plots"))
    return 0


def _check_outputs(args: argparse.Namespace) -> None:
    taken = [Path(args.start).resolve(), args.dataset.resolve()]
    for path in filter(None, (args.out, args.float_out)):
        if path.resolve() in taken:
            raise UserError(f"cannot write {path}: it is an input or another output")
        require_free(path, force=args.force)
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not os.access(folder, os.W_OK):
            raise UserError(f"cannot write {path}: {folder} is not a folder that you may write to")
        taken.append(path.resolve())


def _checkpoint(args: argparse.Namespace) -> Path:
    return args.out.with_name(f"{args.out.name}.checkpoint")


def _choose_geometry(
    args: argparse.Namespace, dataset: Dataset, earlier: api.Detector | None
) -> Geometry:
    """A run that goes on from an ``earlier`` model of the same classes keeps its size and tile."""
    size, tile = args.size, args.tile
    before = provenance.geometry_of(earlier) if earlier else Geometry()
    if size is None and tile is None and (args.blend or before.tile or before.size != LONG_SIDE):
        size, tile = before.size, before.tile
    geometry, cycles = frame_rate.fit_to_board(dataset.samples, size, tile, args.board)
    if args.blend:
        geometry = replace(geometry, anchor_sizes=before.anchor_sizes)
    if args.turns is not None:
        geometry = replace(geometry, turns=args.turns)
    print(frame_rate.describe(geometry, cycles, dataset.samples, args.board), flush=True)
    return geometry


def _train(
    args: argparse.Namespace,
    dataset: Dataset,
    geometry: Geometry,
    recipe: Recipe,
    start: api.Detector | None,
    validation: Validation,
) -> tuple[FasterRCNN, Trainer, list[torch.Tensor]]:
    """The float model, its trainer, and pictures to calibrate it on."""
    torch.manual_seed(recipe.seed)
    model = mobilenet_faster_rcnn(
        len(dataset.classes),
        imagenet=not start,
        size=geometry.size,
        anchor_sizes=geometry.anchor_sizes,
        proposals=geometry.proposals,
    )
    args.out.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Beside --out, since the system's temporary folder is often in memory.
        with (
            interruptible(),
            tempfile.TemporaryDirectory(
                ".pictures", f".{args.out.name}.", args.out.parent
            ) as folder,
        ):
            examples = write_examples(dataset, geometry, Path(folder))
            calibration = Views(examples, geometry, 0, 0, recipe.seed).typical_inputs()
            if start:
                copy_weights(start, model, dataset.classes)
                fit_norms(model, calibration[::2])
            trainer = Trainer(model, examples, recipe, geometry)
            identity = provenance.identify_run(dataset, Path(args.start) if start else None)
            trainer.run(_checkpoint(args), identity, validation.quick_scorer(len(trainer.views)))
    except KeyboardInterrupt:
        if _checkpoint(args).exists():
            print(
                f"saved {_checkpoint(args)}; the same command goes on from there", file=sys.stderr
            )
        raise
    model = trainer.averaged.to("cpu", memory_format=torch.contiguous_format).requires_grad_(False)
    return model, trainer, calibration
