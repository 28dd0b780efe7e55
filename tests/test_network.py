import numpy as np
import pytest
import torch
import vector
from helpers import TINY, TTBAR, random_inputs, random_network
from torch._subclasses import FakeTensorMode

from pairton_hep import PairtonError, engine
from pairton_hep.model import features, pairformer
from pairton_hep.model.config import PRESETS
from pairton_hep.model.network import Network
from pairton_hep.model.tables import Tables
from pairton_hep.selection import Group
from pairton_hep.topology import Topology
from pairton_hep.training.batches import Batch
from pairton_hep.training.losses import training_loss

CPU = torch.device("cpu")
SMALL_PAPER = PRESETS["paper"].updated(single=16, pair=8, blocks=1)


def test_the_paper_preset_has_the_papers_size():
    assert 1.2e6 < sum(p.numel() for p in Network(PRESETS["paper"], TTBAR).parameters()) < 1.3e6


def test_the_papers_features_equal_vectors_own():
    inputs, tables = random_inputs(7), Tables(TTBAR, 7, True, CPU)
    got = features.event_features(inputs, inputs[:0], tables, paper=True)
    jets = vector.array(
        dict(zip(("pt", "eta", "phi", "mass"), inputs.double().numpy(), strict=False))
    )
    a, b = jets[tables.row.numpy()], jets[tables.column.numpy()]
    pair = [abs(a.deltaeta(b)), a.deltaphi(b), a.deltaR(b), np.log((a + b).mass) - 4.5]
    single = [
        np.log(jets.E) - 4.5,
        np.log(jets.pt) - 4.5,
        jets.eta,
        np.cos(jets.phi),
        np.sin(jets.phi),
        inputs[4],
    ]
    np.testing.assert_allclose(got.pair, pair, atol=2e-3)
    np.testing.assert_allclose(got.single, np.stack(single), atol=1e-5)


@pytest.mark.parametrize("incoming", [False, True])
def test_triangle_multiplication_follows_its_formula(incoming):
    tables, layer = Tables(TTBAR, 6, True, CPU), random_network(SMALL_PAPER).trunk[int(incoming)]
    pair = torch.randn(36, 2, 8)
    z = layer.norm(pair).view(6, 6, 2, 8)
    a, b = torch.nn.functional.glu(layer.project(z)).chunk(2, -1)
    product = torch.einsum("kjbc,kibc->ijbc" if incoming else "ikbc,jkbc->ijbc", a, b)
    wanted = pair + (layer.gate(z).sigmoid() * layer.out(layer.out_norm(product))).flatten(0, 1)
    torch.testing.assert_close(layer(None, pair, tables)[1], wanted)


@pytest.mark.parametrize("ending", [False, True])
def test_triangle_attention_follows_its_formula(ending):
    tables, layer = Tables(TTBAR, 6, True, CPU), random_network(SMALL_PAPER).trunk[2 + ending]
    assert isinstance(layer, pairformer.TriangleAttention)
    pair = torch.randn(36, 2, 8)
    z = layer.norm(pair).view(6, 6, 2, 8)
    q, k, v = layer.project(z).view(6, 6, 2, 3, 4, 2).unbind(3)
    other, bias = ("kj", "ki") if ending else ("ik", "jk")
    logits = torch.einsum(f"ijbhc,{other}bhc->ijkbh", q, k) / 2**0.5
    logits = logits + torch.einsum(f"{bias}bh,ijk->ijkbh", layer.bias(z), torch.ones(6, 6, 6))
    attended = torch.einsum(f"ijkbh,{other}bhc->ijbhc", logits.softmax(2), v).flatten(3)
    wanted = pair + layer.out(layer.gate(z).sigmoid() * attended).flatten(0, 1)
    torch.testing.assert_close(layer(None, pair, tables)[1], wanted)


@pytest.mark.parametrize("config", [SMALL_PAPER, SMALL_PAPER.updated(paper_io=False), TINY])
def test_the_trunk_is_equivariant(config):
    network, inputs = random_network(config), random_inputs(7)
    order = torch.tensor([3, 0, 6, 1, 5, 2, 4])
    first, second = network.encode(inputs), network.encode(inputs[:, order])
    edge = first.tables.edge
    torch.testing.assert_close(first.state[0][order], second.state[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        first.state[1][edge[order][:, order]], second.state[1][edge], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("config", [TINY, SMALL_PAPER])
@pytest.mark.parametrize("name", ["ttbar", "ttbar-ljets", "tth"])
def test_nothing_is_left_on_the_cpu_or_waits_for_the_device(config, name):
    """Fake tensors refuse to mix devices, and have no values for Python to branch on."""
    top, device = Topology.load(name), torch.device("meta")
    network, inputs = Network(config, top).to(device), random_inputs(9 + len(top.leptons))
    batch = Batch(
        inputs.numpy(), np.tile(np.arange(len(top.slots)), (3, 1)).T, np.zeros(3, np.float32)
    )
    with FakeTensorMode(allow_non_fake_inputs=True):
        for decoder in ("joint", "iterative"):
            jets, probabilities = network(torch.empty(inputs.shape, device=device), decoder)
            assert (jets.device, probabilities.device) == (device, device)
        loss = training_loss(network, batch, device, "float32", np.random.default_rng(3))
        assert loss.device == device
        with pytest.raises(RuntimeError, match=r"[Dd]evice"):
            torch.empty(3, device=device) + torch.empty(3)


@pytest.mark.filterwarnings("error")
def test_the_papers_layers_run_in_lower_precision():
    network, inputs = random_network(SMALL_PAPER), random_inputs(7)
    exact, rough = (network.encode(inputs, p).state[1] for p in ("float32", "bfloat16"))
    torch.testing.assert_close(rough.float(), exact, atol=0.05 * exact.abs().max(), rtol=0)


def test_batches_shrink_when_memory_runs_out():
    group = Group(np.arange(11), np.zeros((11, 6)), np.zeros((5, 6, 11)))

    def limited(most):
        def run(batch):
            if len(batch) > most:
                raise torch.OutOfMemoryError
            return batch.events.tolist()

        return list(engine.halving(run, [group]))

    assert limited(3) == [[0, 1], [2, 3, 4], [5, 6, 7], [8, 9, 10]]
    with pytest.raises(PairtonError, match="--device cpu"):
        limited(0)
