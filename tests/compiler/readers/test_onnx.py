"""Files are made here, by torch's exporter and node by node, and judged by onnxruntime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from torch import nn
from torch.nn import functional

import fpga_rcnn
from compiler.errors import UserError
from compiler.readers.onnx import file as onnx_file
from compiler.readers.onnx import operators, read_onnx
from tests.models import Formula, with_statistics

SIZES = (3, 12, 10)


def busy_model():
    def forward(m, x):
        first, second = m.stem(x).chunk(2, 1)
        y = torch.cat([first, m.branch(second)], 1)
        n, c, h, w = y.shape
        y = y.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)
        y = y + functional.interpolate(functional.max_pool2d(y, 1, 2), scale_factor=2.0)
        return m.classifier(y.mean((2, 3))).softmax(1), y.permute(0, 2, 3, 1).reshape(n, -1, c)

    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU())
    branch = nn.Sequential(nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2), nn.ReLU6())
    return with_statistics(Formula(forward, stem=stem, branch=branch, classifier=nn.Linear(8, 5)))


def export(model, path, batch=1, **options):
    with warnings.catch_warnings(action="ignore"):
        x = torch.randn(batch, *SIZES).to(next(model.parameters()).dtype)
        torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"], **options)
    return path


def assert_tracks(net, model, x):
    for found, wanted in zip(net.run(x, "golden").output, model(x), strict=True):
        assert found.shape == wanted.shape
        assert (found - wanted).norm() < 0.06 * wanted.norm()


EXPORTS = {
    "opset 9, weights as inputs": {"opset_version": 9, "keep_initializers_as_inputs": True},
    "opset 11, nothing folded": {"opset_version": 11, "do_constant_folding": False},
    "opset 13, a batch of four": {"opset_version": 13, "batch": 4},
    "opset 20, open sizes": {"opset_version": 20, "dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}},
}


@pytest.mark.parametrize("options", EXPORTS.values(), ids=EXPORTS)
def test_files_as_the_exporter_writes_them(options, tmp_path):
    model, x = busy_model(), torch.randn(16, *SIZES)
    fpga_rcnn.compile(str(export(model, tmp_path / "m.onnx", **options)), x).save(tmp_path / "m")
    net = fpga_rcnn.load(tmp_path / "m")
    assert net.tail.arithmetic == ["softmax"]
    assert_tracks(net, model, x)


def test_the_newest_opset(tmp_path):
    model, x = busy_model(), torch.randn(16, *SIZES)
    old = onnx.load(export(model, tmp_path / "m.onnx", opset_version=20))
    newest = onnx.version_converter.convert_version(old, onnx.defs.onnx_opset_version())
    newest.ir_version = onnx.IR_VERSION
    onnx.save(newest, tmp_path / "m.onnx")
    assert_tracks(fpga_rcnn.compile(tmp_path / "m.onnx", x), model, x)


def test_half_floats_in_external_data(tmp_path):
    x = torch.randn(16, *SIZES)
    stored = onnx.load(export(busy_model().half(), tmp_path / "m.onnx"))
    onnx.save(stored, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_tracks(fpga_rcnn.compile(tmp_path / "m.onnx", x), busy_model(), x)


@pytest.mark.parametrize("kind", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
def test_qdq(kind, tmp_path):
    model, x = busy_model(), torch.randn(16, *SIZES)

    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{"x": sample.numpy()} for sample in x.split(1)])

        def get_next(self):
            return next(self.feeds, None)

    source, path = export(model, tmp_path / "m.onnx", opset_version=13), tmp_path / "q.onnx"
    quantization.quantize_static(source, path, Samples(), per_channel=True, activation_type=kind)
    assert_tracks(fpga_rcnn.compile(path, x), model, x)


def test_a_fully_convolutional_file_compiles_at_another_size_and_runs_on_the_rtl(tmp_path):
    torch.manual_seed(0)
    model = with_statistics(
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.Mish(), nn.ConvTranspose2d(8, 2, 2, 2))
    )
    x = torch.randn(8, 3, 7, 9)
    found = fpga_rcnn.compile(export(model, tmp_path / "m.onnx"), x).run(x[:1], "rtl").output
    assert (found - model(x[:1])).norm() < 0.05 * model(x[:1]).norm()


def build(path, steps, sizes=(4, 9, 8), opset=19, inputs=("x",)):
    """A chain of nodes. Each step is an operator, its constant inputs and its attributes."""
    nodes, weights, value = [], [], "x"
    for index, (kind, constants, attributes) in enumerate(steps):
        names = ["" if c is None else f"c{index}.{n}" for n, c in enumerate(constants)]
        arrays = [c.numpy() if torch.is_tensor(c) else np.array(c) for c in constants]
        weights += [numpy_helper.from_array(a, n) for a, n in zip(arrays, names, strict=True) if n]
        nodes.append(helper.make_node(kind, [value, *names], [value := f"v{index}"], **attributes))
    given = [helper.make_tensor_value_info(n, TensorProto.FLOAT, (1, *sizes)) for n in inputs]
    made = [helper.make_tensor_value_info(value, TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "chain", given, made, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


def conv(kernel=1, channels=4, kind="Conv", **attributes):
    weight = torch.randn(
        4, channels, kernel, kernel, generator=torch.Generator().manual_seed(kernel)
    )
    return kind, [weight], attributes


def pool(kind, kernel, stride, **attributes):
    return kind, [], {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, **attributes}


DOUBLE = torch.tensor([1.0, 1, 2, 2])
TO_LAST, TO_FIRST = (("Transpose", [], {"perm": x}) for x in ([0, 2, 3, 1], [0, 3, 1, 2]))
CHAINS = {
    "same upper": [conv(4, strides=[2, 2], auto_pad="SAME_UPPER")],
    "same lower": [conv(2, auto_pad="SAME_LOWER")],
    "uneven pads": [conv(3, pads=[0, 2, 1, 0])],
    "transposed, uneven": [conv(3, kind="ConvTranspose", strides=[2, 2], pads=[1, 0, 0, 2])],
    "transposed, same": [conv(3, kind="ConvTranspose", strides=[2, 2], auto_pad="SAME_UPPER")],
    "max pool, same": [pool("MaxPool", 3, 2, auto_pad="SAME_UPPER")],
    "max pool, padded at the end": [pool("MaxPool", 2, 1, pads=[0, 0, 1, 1])],
    "average, same": [pool("AveragePool", 3, 2, auto_pad="SAME_UPPER")],
    "average, counted": [pool("AveragePool", 2, 1, pads=[0, 0, 1, 1], count_include_pad=1)],
    "global maximum": [("GlobalMaxPool", [], {})],
    "pad": [("Pad", [[1, 2, 0, 1], None, [2, -1]], {})],
    "resize": [("Resize", [None, DOUBLE], {})],
    "resize to sizes": [
        (
            "Resize",
            [None, None, [1, 4, 27, 8]],
            {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
        )
    ],
    "bilinear": [("Resize", [None, DOUBLE], {"mode": "linear"})],
    "reversed channels": [("Slice", [[-1], [-99], [1], [-1]], {})],
    "gathered channels": [("Gather", [[3, -1, 0, 1]], {"axis": 1})],
    "hard sigmoid": [("HardSigmoid", [], {})],
    "prelu": [("PRelu", [torch.rand(4, 1, 1)], {})],
    "depth to space": [("DepthToSpace", [], {"blocksize": 2}), conv(1, 1)],
    "space to depth": [
        ("Slice", [[1], [9], [2]], {}),
        ("SpaceToDepth", [], {"blocksize": 2}),
        conv(1, 16),
    ],
    "channels last": [
        TO_LAST,
        ("Add", [torch.rand(4)], {}),
        ("Elu", [], {}),
        ("MatMul", [torch.rand(4, 4)], {}),
        TO_FIRST,
    ],
    "mean with channels last": [TO_LAST, ("ReduceMean", [[1, 2]], {}), TO_FIRST],
}


@pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)
def test_each_operator_equals_onnxruntime_on_the_core(steps, tmp_path):
    reading = read_onnx(build(tmp_path / "m.onnx", [conv(), *steps, conv()]))
    graph, tail = reading.cut()
    x = torch.randn(1, 4, 9, 8, generator=torch.Generator().manual_seed(0))
    assert tail.arithmetic == []
    torch.testing.assert_close(tail(graph.run(x[0])), reading.oracle(x), rtol=1e-4, atol=1e-3)


def test_an_input_with_channels_last(tmp_path):
    path = build(tmp_path / "m.onnx", [TO_FIRST, conv(3, 3), TO_LAST], sizes=(9, 8, 3), opset=13)
    model = onnx.load(path)
    model.ir_version, x = 8, torch.randn(8, 9, 8, 3)
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"x": x[:1].numpy()}
    )
    found = fpga_rcnn.compile(path, x).run(x[:1], "golden").output
    assert np.linalg.norm(found.numpy() - wanted) < 0.04 * np.linalg.norm(wanted)


def test_a_misread_operator_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(operators.OPERATORS, "Relu", lambda _, x: x.abs())
    with pytest.raises(UserError, match="other results than onnxruntime"):
        fpga_rcnn.compile(
            build(tmp_path / "m.onnx", [conv(), ("Relu", [], {})]), torch.randn(4, 4, 9, 8)
        )


def truncated(path):
    path.write_bytes(build(path, [conv(3)]).read_bytes()[:-200])


def external(location):
    def make(path):
        model = onnx.load(build(path, [conv()]))
        (path.parent.parent / "outside").write_bytes(model.graph.initializer[0].raw_data)
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        path.write_bytes(model.SerializeToString())

    return make


BAD = {
    "no such file": lambda path: None,
    "is truncated": truncated,
    "not an ONNX file": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
    "truncated, or": lambda path: path.write_bytes(b""),
    "operators: LRN, Det$": lambda path: build(path, [(x, [], {}) for x in ("LRN", "Det", "LRN")]),
    "attention": lambda path: build(path, [("Attention", [], {})]),
    "2 inputs": lambda path: build(path, [conv()], inputs=("x", "y")),
    "opset 8": lambda path: build(path, [conv()], opset=8),
    "outside its own folder": external("../outside"),
    "needs its external data": external("weights.bin"),
    "the limit is 50": lambda path: build(path, [("Relu", [], {})] * 51),
    "over 134,217,728 values": lambda path: build(path, [("Tile", [[1, 999, 999, 999]], {})]),
    r"Conv_v0 \(Conv\) fails": lambda path: build(path, [conv(channels=3)]),
}


@pytest.mark.parametrize(("message", "make"), BAD.items(), ids=BAD)
def test_a_bad_file_gets_one_line(message, make, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "MAX_NODES", 50)
    (tmp_path / "models").mkdir()
    make(path := tmp_path / "models" / "m.onnx")
    with pytest.raises(UserError, match=message) as refusal:
        fpga_rcnn.compile(path, torch.randn(4, 4, 9, 8))
    assert "\n" not in str(refusal.value)
