"""The quantiser's steps in order: survey, choose scales, convert, and judge the result."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tqdm import tqdm

from compiler.float_graph.graph import FloatGraph, Samples, keep_only
from compiler.floats import plain_floats
from compiler.graph import Graph, Quantisation
from compiler.preparation import Preparation
from compiler.quantiser import gates
from compiler.quantiser.balance import untie
from compiler.quantiser.calibration import calibrate
from compiler.quantiser.conversion import BYTES, Conversion
from compiler.quantiser.guard import Loss, judge
from compiler.quantiser.pixels import read_pixels, read_through_convolution
from compiler.quantiser.survey import survey

PROGRESS = "quantising: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


class Quantised(NamedTuple):
    graph: Graph
    errors: dict[str, float]
    """Each layer's error against float, as a share of its standard deviation."""
    real: dict[str, Samples]
    quantised: dict[str, Samples]
    """The outputs on the calibration samples, in float and as bytes."""


class Given(NamedTuple):
    """An input that earlier ops have made."""

    quantisation: Quantisation
    samples: Samples


@plain_floats()
def quantise(
    graph: FloatGraph,
    samples: Samples,
    *,
    input: Preparation | Given | None = None,
    fixed: Mapping[str, Quantisation] | None = None,
    uniform: Collection[Sequence[str]] = (),
    judged: bool = True,
) -> Quantised:
    """Quantise a graph for samples of (channels, rows, columns), or refuse if too much is lost.

    With a ``Preparation``, the samples and the result's input are RGB bytes. ``fixed`` dictates
    the quantisation of outputs that ``tap`` made. Each list of names in ``uniform`` gets a single
    scale and zero point. Unless ``judged``, the caller is to judge the outputs.
    """
    graph, fixed = gates.shape_gates(graph), dict(fixed or {})
    if isinstance(input, Preparation):
        graph, meaning = read_pixels(graph, input)
        input, samples = Given(meaning, samples), [meaning.dequantise(x) for x in samples]
    elif input:
        graph = read_through_convolution(graph)
    with tqdm(
        total=len(graph.layers) * 4, bar_format=PROGRESS, delay=1, mininterval=1, leave=False
    ) as progress:
        surveys = survey(graph, samples, progress.update)
        graph = untie(graph, surveys)
        progress.total = progress.n + len(graph.layers) * 3
        known = calibrate(graph, samples, surveys, uniform, progress.update)
        known |= fixed | ({graph.input: input.quantisation} if input else {})
        held = input.samples if input else [known[graph.input].quantise(x) for x in samples]
        conversion, losses = Conversion(graph, known, surveys, held), {}
        for layer, real in graph.evaluate(samples):
            keep_only(conversion.values, real)
            conversion.add(layer, real)
            meaning, wanted = known[layer.name], real[layer.name]
            if layer.name in fixed:
                wanted = [x.clamp(*map(meaning.dequantise, BYTES[[0, -1]])) for x in wanted]
            losses[layer.name] = Loss.of(
                map(meaning.dequantise, conversion.values[layer.name]), wanted
            )
            progress.update(2)
    if judged:
        judge(graph, losses, {*fixed, *(name for names in uniform for name in names)})
    outputs = tuple(dict.fromkeys(graph.outputs))
    return Quantised(
        Graph(
            inputs=(graph.input,), ops=tuple(conversion.ops), outputs=outputs, quantisation=known
        ),
        {name: loss.overall for name, loss in losses.items()},
        {name: real[name] for name in outputs},
        {name: conversion.values[name] for name in outputs},
    )
