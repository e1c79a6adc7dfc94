"""Cases in which engines run together, ordered only by the program's waits."""

import random
from collections.abc import Iterator

from compiler.graph import Op
from compiler.ops.convolution import GlobalAverage
from compiler.ops.moves import Concat
from rtl.config import CoreConfig
from sim.cases import Case
from sim.cases.layers import conv, depthwise, pixels


def inverted_residual(
    rng: random.Random, name: str, source: str, channels: tuple[int, int, int], stride: int = 1
) -> list[Op]:
    """MobileNetV2's block. ``channels`` are its input's, its expansion's and its output's."""
    inputs, expanded, outputs = channels
    size = rng.choice((3, 3, 5))
    residual = (source,) if stride == 1 and inputs == outputs else ()
    return [
        conv(rng, f"{name}.expand", (source,), (expanded, inputs, 1, 1)),
        depthwise(rng, f"{name}.filter", f"{name}.expand", (expanded, size, size), stride=stride),
        conv(
            rng, name, (f"{name}.filter", *residual), (outputs, expanded, 1, 1), residual_zero=100
        ),
    ]


def cases(rng: random.Random, core: CoreConfig) -> Iterator[Case]:
    if core.general_layers:
        yield from _general_networks(rng)
    yield from _pictures(rng)
    # The expansion is larger than the scratchpad, so this block must run in bands.
    rows = core.scratchpad_bytes // (96 * 50) + 3
    yield Case.of("bands", *inverted_residual(rng, "y", "x", (16, 96, 16)), x=pixels(16, rows, 50))
    # The weights are larger than the scratchpad, so they must stream through it.
    expanded = core.scratchpad_bytes // 300
    block = inverted_residual(rng, "y", "x", (160, expanded, 160))
    yield Case.of("streamed weights", *block, x=pixels(160, 4, 5))
    for number in range(4):
        ops: list[Op] = []
        source, first = "x", rng.randint(1, 40)
        channels = first
        for depth in range(rng.randint(1, 3)):
            outputs = rng.choice((channels, rng.randint(1, 40)))
            widths = (channels, rng.randint(1, 100), outputs)
            ops += inverted_residual(rng, f"b{depth}", source, widths, rng.choice((1, 1, 2)))
            source, channels = f"b{depth}", outputs
        yield Case.of(
            f"random {number}", *ops, x=pixels(first, rng.randint(1, 24), rng.randint(1, 24))
        )


def _pictures(rng: random.Random) -> Iterator[Case]:
    """The load engine makes the first layer's words from plain pixels."""
    for number in range(16):
        channels, size, stride = 1 + number % 4, rng.choice((1, 3, 3, 7)), rng.choice((1, 2, 2, 4))
        fields = {
            "stride": stride,
            "padding": tuple(rng.randrange(size + 1) for _ in range(4)),
            "channel_zeros": tuple(rng.choices(range(256), k=channels)),
        }
        op = conv(rng, "y", ("x",), (9, channels, size, size), **fields)
        picture = pixels(channels, rng.randint(size, 9), rng.randint(size, 40))
        yield Case.of(f"picture {number}", op, x=picture)
    for shape in ((1, 28, 28), (3, 1, 200)):
        op = conv(rng, "y", ("x",), (10, *shape), padding=(0, 0, 0, 0))
        yield Case.of(f"linear layer on {shape}", op, x=pixels(*shape))


def _general_networks(rng: random.Random) -> Iterator[Case]:
    yield Case.of(
        "curves beside none",
        conv(rng, "a", ("x",), (40, 20, 1, 1), curved=True),
        conv(rng, "b", ("x",), (40, 20, 1, 1)),
        conv(rng, "c", ("x",), (40, 20, 1, 1), curved=True),
        depthwise(rng, "d", "a", (40, 1, 1), curved=True),
        depthwise(rng, "e", "b", (40, 1, 1)),
        depthwise(rng, "f", "c", (40, 1, 1), curved=True),
        Concat(name="y", inputs=("d", "e", "f")),
        x=pixels(20, 7, 9),
    )
    yield Case.of(
        "classifier",
        conv(rng, "stem", ("x",), (16, 3, 3, 3), stride=2),
        *inverted_residual(rng, "a", "stem", (16, 48, 24), stride=2),
        *inverted_residual(rng, "b", "a", (24, 72, 24)),
        GlobalAverage(name="mean", inputs=("b",), gain=1.0, input_zero=128, output_zero=128),
        conv(rng, "logits", ("mean",), (10, 24, 1, 1)),
        x=pixels(3, 33, 30),
    )
    yield Case.of(
        "branches",
        conv(rng, "left", ("x",), (7, 20, 3, 3)),
        depthwise(rng, "right", "x", (20, 5, 5)),
        Concat(name="both", inputs=("left", "right")),
        conv(rng, "y", ("both", "x"), (20, 27, 1, 1), residual_zero=128),
        x=pixels(20, 9, 10),
    )
