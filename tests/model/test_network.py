"""What both networks must do on any device, in any precision and in any batch."""

import time

import numpy as np
import pytest
import torch
from helpers import SMALL_PAPER, TINY, assert_same, random_batch, random_inputs, random_network
from torch._subclasses import FakeTensorMode

from pairton_hep import Pairton, PairtonError
from pairton_hep.common.parallel import ordered_map
from pairton_hep.inputs.selection import Group
from pairton_hep.model import batching, devices, layers
from pairton_hep.model.network import Answer, layers_in
from pairton_hep.model.weights import build_network
from pairton_hep.topology import Topology
from pairton_hep.training.joint_objective import JointObjective
from pairton_hep.training.paper_objective import PaperObjective
from pairton_hep.training.plan import Plan


@pytest.mark.parametrize(
    ("config", "objective"), [(TINY, JointObjective), (SMALL_PAPER, PaperObjective)]
)
@pytest.mark.parametrize("name", ["ttbar", "ttbar-ljets", "tth"])
def test_nothing_is_left_on_the_cpu_or_waits_for_the_device(config, objective, name):
    """Fake tensors refuse to mix devices, and have no values for Python to branch on."""
    top, device = Topology.load(name), torch.device("meta")
    network, batch = build_network(config, top).to(device), random_batch(top, 9)
    with FakeTensorMode(allow_non_fake_inputs=True):
        answer = network(torch.empty(batch.inputs.shape, device=device))
        assert (answer.jets.device, answer.probabilities.device) == (device, device)
        assert objective(network, Plan(), device)(batch).device == device
        with pytest.raises(RuntimeError, match=r"[Dd]evice"):
            torch.empty(3, device=device) + torch.empty(3)


@pytest.mark.parametrize("config", [TINY.updated(rerank_above=0.001), SMALL_PAPER])
def test_the_fast_paths_of_inference_give_the_results_of_training(config):
    network, inputs = random_network(config), random_inputs(8, batch=640)
    with torch.inference_mode():
        token = layers.shapes_repeat.set(True)
        fast = network(inputs)
        layers.shapes_repeat.reset(token)
    plain = network(inputs[..., 1:])
    same = (fast.jets[1:] == plain.jets).all(1)
    assert same.float().mean() > 0.99
    torch.testing.assert_close(
        fast.probabilities[1:][same], plain.probabilities[same], atol=2e-4, rtol=1e-3
    )


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("then", [None, "sigmoid", "silu", "hardswish", "times"])
def test_a_fused_linear_layer_equals_its_steps(precision, then):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(7, 160, 64), torch.randn(48, 64) / 8, torch.randn(48)
    wanted, options = x @ weight.T + bias, {"then": then}
    if then == "times":
        options = {"times": torch.rand(7, 160, 48).to(getattr(torch, precision))}
        wanted = wanted * options["times"]
    elif then:
        wanted = getattr(torch.nn.functional, then)(wanted)
    token = layers.shapes_repeat.set(True)
    with torch.inference_mode(), layers_in(precision, x.device):
        found = layers.linear(x, weight, bias, **options)
    layers.shapes_repeat.reset(token)
    assert found.dtype == getattr(torch, precision)
    tolerance = 1e-5 if precision == "float32" else 0.03
    torch.testing.assert_close(found.float(), wanted, atol=tolerance, rtol=tolerance)


def test_work_that_nobody_waits_for_ends_at_its_next_batch(pairton):
    event, batches = Group(np.arange(1), np.zeros((1, 6)), np.zeros((5, 6, 1), np.float32)), []

    def slow(*_):
        batches.append(time.sleep(0.05))
        return Answer(torch.zeros(1), torch.zeros(1))

    def work(count):
        return batching.run(slow, [event] * count, pairton.model.network, torch.device("cpu"))

    results = ordered_map(work, [3, 1200], threads=2)
    assert len(next(results)) == 3
    results.close()
    assert len(batches) < 100


def test_batches_shrink_when_memory_runs_out():
    group = Group(np.arange(11), np.zeros((11, 6)), np.zeros((5, 6, 11)))

    def limited(most):
        def run(batch):
            if len(batch) > most:
                raise torch.OutOfMemoryError
            return batch.events.tolist()

        return list(batching.halving(run, [group]))

    assert limited(3) == [[0, 1], [2, 3, 4], [5, 6, 7], [8, 9, 10]]
    with pytest.raises(PairtonError, match='device="cpu"'):
        limited(0)


@pytest.mark.parametrize("setting", ["high", "medium"])
def test_tf32_and_the_like_change_nothing_and_are_put_back(jets, reco, setting, monkeypatch):
    seen, run = [], batching.run

    def watched(*arguments):
        seen.append((torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32))
        return run(*arguments)

    monkeypatch.setattr(batching, "run", watched)
    torch.set_float32_matmul_precision(setting)
    try:
        assert_same(Pairton.load(device="cpu")(jets), reco)
        assert torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(seen) == {("highest", False)}


def test_a_gpu_that_torch_has_no_kernels_for(monkeypatch):
    def no_kernel(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(PairtonError, match=r"cannot use that GPU \(CUDA error: no kernel image"):
        devices.choose_device("cuda")
