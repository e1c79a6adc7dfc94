"""``fpga-rcnn train``: from labelled pictures to a model file for ``detect --model``."""

import argparse
import math
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torchvision.models.detection import FasterRCNN
from tqdm import tqdm

from compiler.errors import UserError
from compiler.files import write_atomically
from compiler.ops.boxes import MAX_CLASSES
from fpga_rcnn import api
from fpga_rcnn.commands.options import add_dataset
from fpga_rcnn.datasets.layouts import TRAINING_SPLITS, VALIDATION_SPLITS, find_splits, read_split
from fpga_rcnn.datasets.samples import Dataset
from fpga_rcnn.measuring.evaluation import detect_in_float, evaluate
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.faster_rcnn import mobilenet_faster_rcnn
from fpga_rcnn.models.loading import copy_weights, fit_norms, load_detector
from fpga_rcnn.training.augment import Example
from fpga_rcnn.training.recipe import FROM_DETECTOR, FROM_IMAGENET, LEAST_VIEWS, Recipe
from fpga_rcnn.training.trainer import Trainer
from rtl.config import DEFAULT_TARGET, TARGETS

IMAGENET = "imagenet"
CALIBRATION_PICTURES = 32
SETTINGS = {
    "epochs": "passes over the data; a small data set gets more by default",
    "batch_size": "pictures a step",
    "learning_rate": "AdamW's, at its peak",
    "frozen_stages": "backbone stages left as they are, from 0 to 8",
    "augmentation": "from 0 (flips and mild zooms) to 1 (mosaics, blends and strong colours)",
    "blend": "the share of the --start model, of the same classes, to mix into the result",
    "seed": "of the new weights and the augmentation",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, "train")
    add = parser.add_argument
    add("--out", type=Path, default="detector.safetensors", help="default: %(default)s")
    add("--float-out", type=Path, metavar="FILE", help="also write the float model's weights")
    add(
        "--start",
        default=str(SHIPPED_DETECTOR),
        metavar=f"FILE|{IMAGENET}",
        help="an earlier model, or timm's ImageNet backbone (default: the shipped detector)",
    )
    add("--board", default=DEFAULT_TARGET, choices=TARGETS)
    for name, meaning in SETTINGS.items():
        default, long = getattr(FROM_DETECTOR, name), getattr(FROM_IMAGENET, name)
        text = f"{meaning} (default: {default}; from {IMAGENET}, {long})"
        add(f"--{name.replace('_', '-')}", type=type(default), help=text)
    parser.epilog = "After an interruption, the same command goes on from where it stopped."


def run(args: argparse.Namespace) -> int:
    _check_outputs(args)
    split, dataset = read_split(args.dataset, args.split, TRAINING_SPLITS)
    splits = find_splits(args.dataset)
    held_out = next((n for n in VALIDATION_SPLITS if n in splits and n not in split), None)
    validation = splits[held_out]() if held_out else None
    recipe = _recipe(args, len(dataset.samples))
    classes = dataset.classes
    if len(classes) >= MAX_CLASSES:
        raise UserError(f"{args.dataset} has {len(classes)} classes; the most is {MAX_CLASSES - 1}")
    start = None if args.start == IMAGENET else load_detector(Path(args.start))
    if recipe.blend and not (start and set(classes) <= set(start.classes)):
        raise UserError("--blend needs a --start model that has all of the data set's classes")

    torch.manual_seed(recipe.seed)
    model = mobilenet_faster_rcnn(len(classes), imagenet=not start)
    print(f"{len(dataset.samples)} pictures of split {split}; classes: {', '.join(classes)}")
    examples = _read_examples(dataset)
    spread = examples[:: math.ceil(len(examples) / CALIBRATION_PICTURES)]
    calibration = [example.picture() for example in spread]
    if start:
        copy_weights(start, model, classes)
        fit_norms(model, calibration[::2])

    checkpoint = args.out.with_name(f"{args.out.name}.checkpoint")
    identity = {"classes": classes, "pictures": len(examples), "start": Path(args.start).name}
    model = _train(Trainer(model, examples, recipe), checkpoint, identity)
    if args.float_out:
        weights = {name: value.contiguous() for name, value in model.state_dict().items()}
        write_atomically(args.float_out, safetensors.torch.save(weights))
    detector = api.compile(model, calibration, args.board, classes=classes)
    assert isinstance(detector, api.Detector)
    detector.save(args.out)
    checkpoint.unlink()
    print(f"wrote {args.out}", flush=True)

    if validation and validation.classes:
        for form, detect in (
            ("float", partial(detect_in_float, model, classes)),
            ("INT8", partial(detector.detect, device="golden")),
        ):
            accuracy = evaluate(detect, validation)
            scores = f"VOC07 mAP {accuracy.voc07_map:.1f}, AP50 {accuracy.coco['AP50']:.1f}"
            print(f"{form} on split {held_out}: {scores}", flush=True)
    return 0


def _check_outputs(args: argparse.Namespace) -> None:
    taken = [Path(args.start).resolve(), args.dataset.resolve()]
    for path in filter(None, (args.out, args.float_out)):
        if path.resolve() in taken:
            raise UserError(f"cannot write {path}: it is an input or another output")
        if path.is_dir():
            raise UserError(f"cannot write {path}: it is a folder; name a file in it")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UserError(f"cannot write {path}: {folder} is not a folder that you may write to")
        taken.append(path.resolve())


def _recipe(args: argparse.Namespace, pictures: int) -> Recipe:
    settings = asdict(FROM_IMAGENET if args.start == IMAGENET else FROM_DETECTOR)
    settings["epochs"] = max(settings["epochs"], math.ceil(LEAST_VIEWS / pictures))
    given = {name: value for name in SETTINGS if (value := getattr(args, name)) is not None}
    return Recipe(**settings | given)


def _read_examples(dataset: Dataset) -> list[Example]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        examples = pool.map(partial(Example.read, classes=dataset.classes), dataset.samples)
        return list(tqdm(examples, "reading", len(dataset.samples), leave=False, disable=None))


def _train(trainer: Trainer, checkpoint: Path, identity: dict[str, object]) -> FasterRCNN:
    # Job schedulers stop a run with SIGTERM, which should save it as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        trainer.run(checkpoint, identity)
    except KeyboardInterrupt:
        print(f"saved {checkpoint}; the same command goes on from there", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)
    return trainer.averaged.to("cpu", memory_format=torch.contiguous_format).requires_grad_(False)
