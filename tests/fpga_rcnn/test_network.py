import subprocess
import sys

import pytest
import torch
from torch import nn

import fpga_rcnn
from compiler.errors import UserError
from fpga_rcnn.driver import runner
from tests.models import Formula, classifier


@pytest.fixture(scope="module")
def compiled():
    model, batch = classifier()
    return model, batch, fpga_rcnn.compile(model, batch, "axi")


def test_batches_samples_and_arrays_track_float(compiled):
    model, batch, net = compiled
    result = net.run(batch, "golden")
    assert result.cycles is None
    assert (result.output - model(batch)).std() < 0.03 * model(batch).std()
    assert torch.equal(net.run(batch[3].double().numpy(), "golden").output, result.output[3])


def test_a_saved_network_runs_on_the_rtl_of_any_board(compiled, tmp_path):
    _, batch, net = compiled
    net.save(str(tmp_path / "net"))
    loaded = fpga_rcnn.load(tmp_path / "net")
    assert (loaded.board, fpga_rcnn.load(tmp_path / "net", "ulx3s-25f").board) == (
        "axi",
        "ulx3s-25f",
    )
    one, two = loaded.run(batch[:1]), loaded.run(batch[:2])
    assert torch.equal(two.output, net.run(batch[:2], "golden").output)
    assert two.cycles == 2 * one.cycles > 0


def test_hardware_that_differs_from_golden_is_an_error(compiled, monkeypatch):
    _, batch, net = compiled
    simulator = runner.open_machine("rtl", net.runner.target)

    class OneBitWrong:
        def run(self, job):
            (content,), counters = simulator.run(job)
            return [bytes([content[0] ^ 1]) + content[1:]], counters

    monkeypatch.setattr(runner, "open_machine", lambda *_: OneBitWrong())
    with pytest.raises(fpga_rcnn.HardwareError, match=r"differs from golden in 1 of 5 values"):
        net.run(batch[0], "faulty")


def test_outputs_keep_their_nesting(tmp_path):
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: {"map": (y := m.a(x)), "more": (y.mean((2, 3)), y.flatten(1))},
        a=nn.Conv2d(2, 3, 1),
    )
    batch = torch.randn(4, 2, 3, 5)
    fpga_rcnn.compile(model, list(batch)).save(tmp_path / "net")
    found = fpga_rcnn.load(tmp_path / "net").run(batch, "golden").output
    torch.testing.assert_close(found, model(batch), rtol=0, atol=0.04)


def test_the_users_model_and_inputs_are_left_alone(compiled):
    model, batch = classifier()
    model = nn.Sequential(nn.ReLU(inplace=True), model).double().train()
    fpga_rcnn.compile(model, batch)
    assert model.training and model[1][0].weight.dtype == torch.float64
    assert torch.equal(model[1][1].running_mean.float(), compiled[0][1].running_mean)
    assert torch.equal(batch, compiled[1])


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (torch.zeros(2, 3, 9, 11, dtype=torch.uint8), "must be floats"),
        (torch.full((2, 3, 9, 11), torch.nan), "NaN"),
        (torch.zeros(0, 3, 9, 11), "must be a batch"),
        (torch.ones(2, 3, 9, 11), "all one value"),
        (torch.rand(3, 9, 11), r"cannot trace the model on inputs of \(9, 11\)"),
        ([], "at least one"),
        ("folder", "must be a tensor"),
    ],
)
def test_bad_calibration_is_named(compiled, calibration, message):
    with pytest.raises(UserError, match=message):
        fpga_rcnn.compile(compiled[0], calibration)


def test_a_wrong_size_or_board_is_named(compiled):
    model, batch, net = compiled
    with pytest.raises(UserError, match=r"\(3, 9, 11\), and was given \(12, 3, 11, 9\)"):
        net.run(batch.mT, "golden")
    with pytest.raises(UserError, match="no board 'de10'"):
        fpga_rcnn.compile(model, batch, "de10")


def test_a_model_that_the_board_cannot_hold_is_refused():
    with pytest.raises(UserError, match="too big for ulx3s-85f: its weights take 36 MB"):
        shared = nn.Linear(1024, 1024)
        fpga_rcnn.compile(nn.Sequential(*[shared] * 36), torch.randn(2, 1024))
    with pytest.raises(UserError, match=r"ulx3s-25f has no units .* cannot run 0, 1"):
        model = nn.Sequential(nn.SiLU(), nn.MaxPool2d(2))
        fpga_rcnn.compile(model, torch.randn(2, 1, 4, 4), "ulx3s-25f")


def test_a_result_that_does_not_track_float_is_an_error():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False))
    # The answer lies in a channel that is a millionth of its neighbour.
    model[0].weight.data = torch.tensor([[1.0, 0.0], [0.0, 1e-6]])
    model[1].weight.data = torch.tensor([[0.0, 1e6]])
    with pytest.raises(UserError, match="does not track the float model: 1 is off by"):
        fpga_rcnn.compile(model, torch.randn(32, 2))


def test_importing_the_package_does_not_import_torch():
    check = "import sys, fpga_rcnn.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
