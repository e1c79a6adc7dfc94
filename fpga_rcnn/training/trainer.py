"""The training loop, with weight averaging and checkpoints."""

import copy
import io
import math
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from torchvision.models.detection import FasterRCNN
from tqdm import tqdm

from compiler.errors import UserError
from compiler.files import write_atomically
from fpga_rcnn.training.augment import View, Views, collate
from fpga_rcnn.training.examples import Example
from fpga_rcnn.training.geometry import Geometry
from fpga_rcnn.training.hardware import best_device, quick_floats
from fpga_rcnn.training.losses import detection_loss
from fpga_rcnn.training.recipe import Recipe
from fpga_rcnn.training.shortcuts import FrozenStage, widen_slow_convolutions
from fpga_rcnn.training.teacher import Pupil, write_traits

STAGES = "backbone.stages"
BACKBONE_RATE = 0.25
"""The pretrained stages' learning rate, as a share of the other layers'."""
WEIGHT_DECAY = 0.05
CHECKPOINT_SECONDS = 60
LOSS_POINTS = 100
SCORE_POINTS = 6


class Trainer:
    """Takes ``model`` over and trains it, on a GPU if there is one. The result is ``averaged``."""

    def __init__(
        self, model: FasterRCNN, examples: list[Example], recipe: Recipe, geometry: Geometry
    ) -> None:
        self.device = best_device()
        self.model = model.to(self.device, memory_format=torch.channels_last).train()
        self.averaged = copy.deepcopy(self.model).eval()
        stages = self.model.backbone.stages
        for number in range(recipe.frozen_stages):
            stages[number] = FrozenStage(stages[number])
        widen_slow_convolutions(self.model)
        self.recipe = recipe
        self.step = 0
        epoch = sum(geometry.views_to_cover(example.size) for example in examples)
        self.steps = math.ceil(recipe.epochs * epoch / recipe.batch_size)
        count = self.steps * recipe.batch_size
        taught = bool(recipe.teaching)
        self.views = Views(
            examples, geometry, count, recipe.augmentation, recipe.seed, taught=taught
        )
        self.pupil = (Pupil() if taught else nn.Identity()).to(self.device)
        self.losses: list[tuple[float, float]] = []
        self.scores: list[tuple[float, float]] = []
        """Like ``losses``, each with its epoch."""
        self._recent: list[Tensor] = []
        self.optimiser = torch.optim.AdamW(_parameter_groups(self.model, self.pupil), fused=True)
        self._mean, self._std = (
            255 * torch.tensor(values, device=self.device).view(3, 1, 1)
            for values in (model.transform.image_mean, model.transform.image_std)
        )
        self._weights = _shared_floats(self.averaged, self.model)
        self._start = copy.deepcopy(self.averaged)

    def run(
        self,
        checkpoint: Path,
        identity: dict[str, Any],
        score: Callable[[FasterRCNN], float] | None = None,
    ) -> None:
        """Train to the end, from ``checkpoint`` if it exists and has this run's ``identity``.

        ``score`` is asked about the averaged model a few times on the way.
        """
        identity = identity | asdict(self.recipe) | asdict(self.views.geometry)
        if checkpoint.exists():
            self._restore(checkpoint, identity)
        if self.recipe.teaching and self.step < self.steps:
            write_traits(self.views.examples)
        torch.backends.cudnn.benchmark = True
        due = time.monotonic() + CHECKPOINT_SECONDS
        progress = tqdm(
            desc=f"training on {self.device}", initial=self.step, total=self.steps, mininterval=2
        )
        try:
            with progress:
                for batch in self._batches():
                    loss = self._learn(batch)
                    progress.update()
                    if self.step % 10 == 0 or self.step == self.steps:
                        if not loss.isfinite():
                            checkpoint.unlink(missing_ok=True)
                            raise UserError("training diverged; try a lower --learning-rate")
                        progress.set_postfix(loss=f"{loss:.2f}", refresh=False)
                    self._record(loss, score)
                    if time.monotonic() > due:
                        self._save(checkpoint, identity)
                        due = time.monotonic() + CHECKPOINT_SECONDS
        except KeyboardInterrupt:
            self._save(checkpoint, identity)
            raise
        self._save(checkpoint, identity)
        for part, share in ("", self.recipe.blend), (STAGES, self.recipe.backbone_blend):
            parts = (model.get_submodule(part) for model in (self.averaged, self._start))
            get_ema_multi_avg_fn(1 - share)(*_shared_floats(*parts), None)

    def _record(self, loss: Tensor, score: Callable[[FasterRCNN], float] | None) -> None:
        def is_one_of(points: int) -> bool:
            return self.step * points // self.steps > (self.step - 1) * points // self.steps

        epoch = self.recipe.epochs * self.step / self.steps
        self._recent.append(loss)
        if is_one_of(LOSS_POINTS):
            self.losses.append((epoch, torch.stack(self._recent).mean().item()))
            self._recent.clear()
        if score and is_one_of(SCORE_POINTS):
            self.scores.append((epoch, score(self.averaged)))

    def _batches(self) -> DataLoader:
        on_gpu = self.device.type == "cuda"
        return DataLoader(
            self.views,
            self.recipe.batch_size,
            sampler=range(self.step * self.recipe.batch_size, len(self.views)),
            collate_fn=collate,
            # Without a GPU the cores are better spent on the network.
            num_workers=min((os.cpu_count() or 1) - 1, 16) if on_gpu else 0,
            pin_memory=on_gpu,
        )

    def _learn(self, batch: View) -> Tensor:
        warm_up = min(1, (self.step + 1) / (0.03 * self.steps))
        decay = 0.51 + 0.49 * math.cos(math.pi * self.step / self.steps)
        for group in self.optimiser.param_groups:
            group["lr"] = self.recipe.learning_rate * group["rate"] * warm_up * decay
        pixels, objects, traits = (x.to(self.device, non_blocking=True) for x in batch)
        images = pixels.permute(0, 3, 1, 2).float().sub_(self._mean).div_(self._std)
        with quick_floats(self.device):
            loss, *seen = detection_loss(self.model, images, objects)
            if self.recipe.teaching:
                loss = loss + self.recipe.teaching * self.pupil(traits, objects, *seen)
        self.optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._weights[1], 10.0)
        self.optimiser.step()
        # The average spans about the latest twentieth of the steps so far.
        get_ema_multi_avg_fn(self.step / (self.step + 20))(*self._weights, None)
        self.step += 1
        return loss.detach()

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("model", "pupil", "averaged", "optimiser")}

    def _save(self, path: Path, identity: dict[str, Any]) -> None:
        state = {name: part.state_dict() for name, part in self._parts().items()}
        progress = {"step": self.step, "losses": self.losses, "scores": self.scores}
        torch.save(state | progress | {"identity": identity}, stream := io.BytesIO())
        write_atomically(path, stream.getvalue())

    def _restore(self, path: Path, identity: dict[str, Any]) -> None:
        advice = "delete it to start again, or choose another --out"
        try:
            state = torch.load(path, map_location=self.device, weights_only=True)
            changed = [name for name in identity if state["identity"].get(name) != identity[name]]
        except (RuntimeError, OSError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
            raise UserError(f"{path} is not a whole checkpoint; {advice}") from None
        if changed:
            raise UserError(f"{path} is from a run with other {', '.join(changed)}; {advice}")
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.step, self.losses, self.scores = state["step"], state["losses"], state["scores"]


def _parameter_groups(model: FasterRCNN, pupil: nn.Module) -> list[dict[str, Any]]:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in (*model.named_parameters(), *pupil.named_parameters()):
        if parameter.requires_grad:
            rate = BACKBONE_RATE if name.startswith(STAGES) else 1.0
            decay = WEIGHT_DECAY if parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [
        {"params": parameters, "rate": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]


def _shared_floats(first: nn.Module, second: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The parameters and statistics that both models have, in one order."""
    ours, theirs = first.state_dict(keep_vars=True), second.state_dict(keep_vars=True)
    names = [name for name in ours if name in theirs and ours[name].is_floating_point()]
    return [ours[name] for name in names], [theirs[name] for name in names]
