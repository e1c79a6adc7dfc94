"""A network that is not vision: from a WAV file to one of ten spoken words, on the core.

    python examples/spoken_digits.py train RECORDINGS digits.safetensors
    python examples/spoken_digits.py hear digits.safetensors 7_jackson_0.wav

RECORDINGS is the Free Spoken Digit Dataset's folder of DIGIT_SPEAKER_INDEX.wav files.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from scipy import signal
from scipy.io import wavfile
from torch import nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation
from tqdm import trange

import fpga_rcnn
from compiler.errors import UserError, exit_status

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
RATE = 8000
WINDOW = 256
HOP = 128
FRAMES = 64
BANDS = 32
TEST_INDICES = range(5)
BATCH = 32


def read_wav(path: Path) -> torch.Tensor:
    """The loudest second of a recording of any rate and sample type, in mono."""
    try:
        rate, samples = wavfile.read(path)
    except (ValueError, EOFError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    if not samples.size:
        raise UserError(f"{path} holds no sound")
    mono = samples.reshape(len(samples), -1).mean(1, dtype=np.float64)
    wave = signal.resample_poly(mono - mono.mean(), RATE, rate)
    length = (FRAMES - 1) * HOP
    loudest = signal.fftconvolve(wave**2, np.hanning(length), "same").argmax()
    return torch.tensor(np.pad(wave, length // 2)[loudest : loudest + length]).float()


def log_mel(wave: torch.Tensor) -> torch.Tensor:
    """(1, BANDS, FRAMES), from 0 at 60 dB below the loudest cell to 1 at it."""
    window = torch.hann_window(WINDOW)
    power = torch.stft(wave, WINDOW, HOP, window=window, return_complex=True).abs().square()
    mels = torch.log1p(torch.linspace(0, RATE / 2, len(power)) / 700)
    position = mels / mels[-1] * (BANDS + 1)
    triangles = (1 - (position - torch.arange(1, BANDS + 1)[:, None]).abs()).relu()
    bands = triangles @ power
    return 1 + (bands / bands.max().clamp(min=1e-20)).clamp(min=1e-6).log10()[None] / 6


def build_model() -> nn.Module:
    layers: list[nn.Module] = [Conv2dNormActivation(1, 32, 5, stride=2)]
    for inputs, outputs, stride in ((32, 64, 2), (64, 64, 1), (64, 96, 2), (96, 96, 1)):
        layers.append(Conv2dNormActivation(inputs, inputs, 3, stride, groups=inputs))
        layers.append(Conv2dNormActivation(inputs, outputs, 1))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, len(WORDS)))


def read_split(folder: Path, *, test: bool) -> tuple[torch.Tensor, torch.Tensor]:
    paths = sorted(folder.glob("[0-9]_*_*[0-9].wav"))
    paths = [p for p in paths if (int(p.stem.split("_")[-1]) in TEST_INDICES) == test]
    if not paths:
        raise UserError(f"{folder} has no DIGIT_SPEAKER_INDEX.wav files to train and test on")
    features = torch.stack([log_mel(read_wav(path)) for path in paths])
    return features, torch.tensor([int(path.name[0]) for path in paths])


def fit(features: torch.Tensor, labels: torch.Tensor, epochs: int) -> nn.Module:
    torch.manual_seed(0)
    model = build_model().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = epochs * -(-len(labels) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in trange(epochs, desc="training", unit="epoch"):
        for batch in torch.randperm(len(labels)).split(BATCH):
            shifted = features[batch].roll(int(torch.randint(-6, 7, ())), -1)
            optimiser.zero_grad()
            functional.cross_entropy(model(shifted), labels[batch], label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()
    return model.eval()


def train(args: argparse.Namespace) -> int:
    features, labels = read_split(args.recordings, test=False)
    tests, answers = read_split(args.recordings, test=True)
    model = fit(features, labels, args.epochs)
    net = fpga_rcnn.compile(model, features)
    net.save(args.model)
    for kind, scores in (("float", model(tests)), ("INT8", net.run(tests, "golden").output)):
        print(f"{kind}: {(scores.argmax(1) == answers).float().mean():.1%} of {len(answers)}")
    return 0


def hear(args: argparse.Namespace) -> int:
    net = fpga_rcnn.load(args.model)
    for path in args.recordings:
        result = net.run(log_mel(read_wav(path)), args.device)
        cycles = f" ({result.cycles:,} cycles, equal to golden)" if result.cycles else ""
        print(f"{path}: {WORDS[result.output.argmax()]}{cycles}")
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    training = commands.add_parser("train", help="train, compile and test the classifier")
    training.add_argument("recordings", type=Path)
    training.add_argument("model", type=Path)
    training.add_argument("--epochs", type=int, default=20)
    training.set_defaults(run=train)
    hearing = commands.add_parser("hear", help="name the word in each recording")
    hearing.add_argument("model", type=Path)
    hearing.add_argument("recordings", type=Path, nargs="+")
    hearing.add_argument("--device", default="rtl", help="rtl, golden or a serial port")
    hearing.set_defaults(run=hear)
    args = parser.parse_args(argv)
    return exit_status(lambda: args.run(args))


if __name__ == "__main__":
    sys.exit(main())
