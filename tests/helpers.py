"""What the tests share: sample files, and ways to write ntuples and to run the commands."""

import subprocess
import sysconfig
from pathlib import Path

import awkward as ak
import coffea
import numpy as np
import pytest
import torch
import uproot
import vector
from click.testing import CliRunner
from coffea import processor
from coffea.nanoevents import BaseSchema

from pairton_hep import read_candidates
from pairton_hep.cli.annotate import annotate as annotate_command
from pairton_hep.cli.main import main
from pairton_hep.model.config import JointConfig, PaperConfig
from pairton_hep.model.weights import build_network
from pairton_hep.topology import Topology
from pairton_hep.training.batches import Batch

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
EXAMPLE = ROOT / "examples" / "ttbar.root"
DATA = ROOT / "tests" / "data"
SAMPLE = DATA / "ttbar.root"
BOOSTED = DATA / "ttbar-boosted.root"
SCRIPTS = Path(sysconfig.get_path("scripts"))
TTBAR = Topology.load("ttbar")
DELPHES_JETS_ADD = coffea.__version__ > "2026"  # before, not even to each other
CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
SMALL_PAPER = PaperConfig(single=16, pair=8, blocks=1)
TINY = JointConfig(
    single=8, pair=8, blocks=2, candidate=8, second_look=16, shortlist=4, rerank_above=0, max_jets=9
)


def read_jets(path, stop=None):
    names = {
        "pt": "pt",
        "eta": "eta",
        "phi": "phi",
        "mass": "m",
        "btag": "bTag",
        "label": "truthmatch",
    }
    with uproot.open(path) as file:
        return ak.zip(
            {k: file["Delphes"][f"jet_{v}"].array(entry_stop=stop) for k, v in names.items()}
        )


def branches(jets, template="jet_{}", **renamed):
    """Flat branches of the jets. A field that is renamed to None is left out."""
    names = {field: field for field in ("pt", "eta", "phi", "mass", "btag")} | renamed
    return {template.format(name): jets[field] for field, name in names.items() if name}


def padded(array, filler, width=20):
    return ak.to_numpy(ak.fill_none(ak.pad_none(array, width, clip=True), filler))


def nanoaod(jets, muons=None):
    """The branches of a small NanoAOD, in which all jets and muons are good."""
    muons = jets[:, :0] if muons is None else muons
    links = (
        vector.zip({k: jets[k] for k in ("pt", "eta", "phi")}),
        vector.zip({k: muons[k] for k in ("pt", "eta", "phi")}),
    )
    first, second = ak.unzip(ak.cartesian(links, nested=True))
    near = first.deltaR(second) < 0.4
    linked = [
        ak.fill_none(ak.firsts(ak.local_index(near)[near][:, :, i:], axis=2), -1) for i in (0, 1)
    ]
    columns = branches(jets, "Jet_{}", btag=None) | {
        name: np.arange(len(jets)) for name in ("run", "luminosityBlock", "event")
    }
    columns |= {
        "Jet_btagDeepFlavB": 0.9 * jets.btag,
        "Jet_jetId": 0 * jets.label + 6,
        "Jet_hadronFlavour": 5 * (jets.label % 3 == 1),
    }
    columns |= {"Jet_muonIdx1": linked[0], "Jet_muonIdx2": linked[1]}
    columns |= {f"Muon_{k}": muons[k] for k in ("pt", "eta", "phi")} | {
        "Muon_mass": 0 * muons.pt,
        "Muon_charge": 1 + 0 * muons.pt,
    }
    return columns | {"Muon_tightId": muons.pt > 0, "Muon_pfRelIso04_all": 0 * muons.pt}


def write(path, columns, tree="events", rntuple=False):
    if "luminosityBlock" in columns:  # NanoAOD has one counter for each collection
        columns = dict(columns)
        for name in ("Jet", "Muon"):
            fields = {
                k.partition("_")[2]: columns.pop(k)
                for k in list(columns)
                if k.startswith(f"{name}_")
            }
            columns[name] = ak.zip(fields)
    with (uproot.update if Path(path).exists() else uproot.recreate)(Path(path)) as file:
        if rntuple:
            file.mkrntuple(tree, columns)
        else:
            file.mktree(tree, {name: ak.type(array).content for name, array in columns.items()})
            if len(next(iter(columns.values()))):
                file[tree].extend(columns)
    return Path(path)


def annotate(*arguments):
    return _invoke(annotate_command, arguments)


def annotated(path, *options):
    """The candidates that the command stores, in out.root."""
    succeeds(annotate(path, "-o", "out.root", "--overwrite", *options))
    return read_candidates("out.root")


class Function(processor.ProcessorABC):
    """The oldest coffea that we support takes no plain function as a processor."""

    def __init__(self, function):
        self.function = function

    def process(self, events):
        return self.function(events)

    def postprocess(self, accumulator):
        return accumulator


def run(fileset, instance, executor=None, schema=None, chunksize=250):
    executor = executor or processor.IterativeExecutor(status=False)
    runner = processor.Runner(
        executor, schema=schema or BaseSchema, chunksize=chunksize, metadata_cache={}
    )
    instance = instance if isinstance(instance, processor.ProcessorABC) else Function(instance)
    return runner(fileset, processor_instance=instance)


def hep(*arguments):
    return _invoke(main, arguments)


def _invoke(command, arguments):
    result = CliRunner().invoke(command, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == 0 or result.stderr
    return result


def succeeds(result):
    assert result.exit_code == 0, result.output
    return result.stdout


def fails(result, *fragments):
    """The command gave up with one line that has all the fragments."""
    assert result.exit_code != 0, result.output
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for fragment in fragments:
        assert fragment in result.stderr


def installed(command, *arguments, **options):
    return subprocess.run(
        [SCRIPTS / command, *map(str, arguments)], capture_output=True, text=True, **options
    )


def indices(reco):
    return ak.concatenate([reco.top.bJetIdx, reco.w.jetIdx1, reco.w.jetIdx2], axis=1).tolist()


def slots_of(reco):
    """b, q and q' of one top, then of the other."""
    jets = (reco.top.bJetIdx, reco.w.jetIdx1, reco.w.jetIdx2)
    return ak.flatten(ak.concatenate([index[..., None] for index in jets], axis=2), axis=2)


def flat(array):
    return ak.to_numpy(ak.flatten(array, axis=None))


def assert_same(first, second):
    assert indices(first) == indices(second)
    assert first.status.tolist() == second.status.tolist()
    np.testing.assert_allclose(first.prob, second.prob, atol=2e-4)
    for kind in ("top", "w"):
        np.testing.assert_allclose(flat(first[kind].prob), flat(second[kind].prob), atol=2e-4)
        np.testing.assert_allclose(flat(first[kind].mass), flat(second[kind].mass), rtol=1e-4)


def topology(final_state, **decays):
    resonances = {
        kind: {"pdg_id": 100 + i, "mass": 100.0, "decay": decay.split()}
        for i, (kind, decay) in enumerate(decays.items())
    }
    return Topology.parse(
        {"name": "test", "final_state": final_state.split(), "resonances": resonances}
    )


def random_network(config=TINY, topology=TTBAR, seed=0):
    """With no layer at zero, so that every path matters."""
    torch.manual_seed(seed)
    network = build_network(config, topology).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.add_(0.15 * torch.randn_like(parameter))
    return network


def random_inputs(tokens, batch=3, seed=0):
    rng, shape = np.random.default_rng(seed), (tokens, batch)
    pt = -np.sort(-25 - rng.exponential(40, shape), axis=0)
    columns = [
        pt,
        rng.normal(0, 1, shape),
        rng.uniform(-3.1, 3.1, shape),
        0.1 * pt,
        rng.random(shape) < 0.3,
    ]
    columns += [np.full(shape, value) for value in (0, 0, 0, 25, 2.5)]
    return torch.tensor(np.stack(columns), dtype=torch.float32)


def random_batch(topology, jets, batch=3):
    """The first jets fill the slots in order."""
    slots = np.tile(np.arange(len(topology.slots)), (batch, 1)).T
    labels = np.tile(np.arange(1, jets + 1) * (np.arange(jets) < len(slots)), (batch, 1)).T
    inputs = random_inputs(jets + len(topology.leptons), batch).numpy()
    return Batch(inputs, slots, np.zeros(batch, np.float32), labels)
