import subprocess
import sys
from itertools import count

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fpga_rcnn
from compiler.errors import UserError
from fpga_rcnn.compiling.calibration import as_batch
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


@pytest.mark.parametrize("gap", [1e-6, 1e-2])
def test_one_channel_that_does_not_track_float_is_an_error(gap):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 2, 1, bias=False), nn.Conv1d(2, 8, 1, bias=False))
    # One answer is the difference of two channels that are nearly the same.
    model[0].weight.data = torch.tensor([[1.0, 0.0], [1.0, gap]])[..., None]
    model[1].weight.data = torch.tensor([[900.0, 0.0]] * 7 + [[-1 / gap, 1 / gap]])[..., None]
    with pytest.raises(UserError, match=r"does not track the float model: 1 .* in channel 7"):
        fpga_rcnn.compile(model, torch.randn(32, 2, 50))


def test_the_error_is_always_shown(capsys):
    fpga_rcnn.compile(*classifier())
    assert "INT8 error against float on the calibration inputs: " in capsys.readouterr().err


@pytest.mark.parametrize("joined", [True, False])
def test_outputs_of_unlike_sizes_each_keep_their_precision(joined):
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: torch.cat([m.a(x) * 640, m.b(x).sigmoid()], 1) if joined else m.a(x),
        a=nn.Conv2d(3, 4, 1),
        b=nn.Conv2d(3, 4, 1),
    ).requires_grad_(False)
    sizes = torch.tensor([1e4, 1, 1e-3, 30])
    model.a.weight *= sizes.view(-1, 1, 1, 1)
    model.a.bias *= sizes
    x = torch.randn(16, 3, 8, 8)
    error = fpga_rcnn.compile(model, x).run(x, "golden").output - model(x)
    assert (error.std((0, 2, 3)) < 0.1 * model(x).std((0, 2, 3))).all()


def test_features_of_unlike_sizes_each_keep_their_precision():
    torch.manual_seed(0)
    sizes, model = torch.tensor([1e5, 1, 1e-2]), nn.Linear(3, 2).requires_grad_(False)
    model.weight /= sizes
    x = torch.randn(64, 3) * sizes
    assert (fpga_rcnn.compile(model, x).run(x, "golden").output - model(x)).std() < 0.1 * model(
        x
    ).std()


def test_an_input_that_was_prepared_otherwise_is_not_passed_in_silence():
    torch.manual_seed(0)
    model, x = classifier()[0], torch.rand(12, 3, 9, 11)
    net = fpga_rcnn.compile(model, x)
    for wrong in x * 255, (x - 0.45) / 0.22, x - 1:
        with pytest.raises(UserError, match="the calibrated range is 0 to 1"):
            net.run(wrong, "golden")
    for doubtful in x * 1.6, x / 255:
        with pytest.warns(match="prepare inputs and calibration alike"):
            net.run(doubtful, "golden")


def test_nothing_depends_on_the_callers_number_types(compiled):
    model, batch, net = compiled
    wanted = net.run(batch, "golden").output
    torch.set_default_dtype(torch.float16)
    try:
        with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
            assert torch.equal(net.run(batch, "golden").output, wanted)
            assert torch.equal(
                fpga_rcnn.compile(model, batch.clone()).run(batch, "golden").output, wanted
            )
    finally:
        torch.set_default_dtype(torch.float32)


HOLDERS = {
    "generator": lambda x: (sample for sample in x),
    "arrays with labels": lambda x: [(sample.numpy(), 3) for sample in x],
    "data set": lambda x: TensorDataset(x, torch.zeros(len(x))),
    "loader": lambda x: DataLoader([(sample, "cat") for sample in x], 5),
    "loader of dicts": lambda x: DataLoader([{"id": 1, "image": sample} for sample in x], 4),
    "batches with labels": lambda x: [(part, torch.zeros(4, dtype=int)) for part in x.split(4)],
    "one batch with labels": lambda x: (x, torch.arange(len(x))),
}


@pytest.mark.parametrize("sizes", [(3, 4, 5), (3, 5), (5,)])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_calibration_comes_in_any_iterable(hold, sizes):
    x = torch.randn(12, *sizes)
    assert torch.equal(as_batch(hold(x)), x)


def test_an_endless_calibration_is_cut_short():
    assert len(as_batch(torch.randn(3) for _ in count())) == 256


@pytest.mark.parametrize(
    "wrap", [nn.DataParallel, torch.compile, lambda m: nn.Sequential(torch.compile(m))]
)
def test_wrappers_and_kept_activations(wrap, compiled):
    model, batch = classifier()
    model.kept = [model.requires_grad_()(batch)]
    found = fpga_rcnn.compile(wrap(model), batch).run(batch, "golden").output
    assert torch.equal(found, compiled[2].run(batch, "golden").output)


def test_a_model_with_a_memory_is_refused():
    calls = count(1)
    with pytest.raises(UserError, match="other results than the module itself"):
        fpga_rcnn.compile(
            Formula(lambda m, x: m.a(x) * next(calls), a=nn.Linear(3, 3)), torch.randn(4, 3)
        )


@pytest.mark.parametrize("size", [(301, 250), (1, 9001), (5001, 3)], ids=str)
def test_a_map_too_large_to_average_at_once(size):
    torch.manual_seed(0)
    model, x = nn.AdaptiveAvgPool2d(1), torch.rand(3, 2, *size) * torch.rand(3, 2, 1, 1)
    found = fpga_rcnn.compile(model, x, "ulx3s-45f").run(x, "rtl").output
    torch.testing.assert_close(found, model(x), rtol=0, atol=0.006)


def test_importing_the_package_does_not_import_torch():
    check = "import sys, fpga_rcnn.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
