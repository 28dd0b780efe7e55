"""The Python call, with the shipped weights."""

import pickle

import awkward as ak
import numpy as np
import pytest
import torch
import vector
from helpers import assert_same, flat, indices, needs_gpu
from hypothesis import given, settings
from hypothesis import strategies as st

from pairton_hep import Pairton, PairtonError, Status

seeded = settings(max_examples=5, derandomize=True, deadline=None, database=None)


def passing(jets):
    return (jets.pt > 25) & (abs(jets.eta) < 2.5)


def momenta(jets):
    return vector.zip(
        {name: ak.values_astype(jets[name], float) for name in ("pt", "eta", "phi", "mass")}
    )


def changed(jets, field, position, value):
    return ak.with_field(
        jets, ak.where(ak.local_index(jets) == position, value, jets[field]), field
    )


@pytest.mark.parametrize("decoder", ["joint", "iterative"])
def test_candidates_follow_from_their_indices(jets, decoder):
    reco = Pairton.load(decoder=decoder)(jets)
    enough = ak.sum(passing(jets), axis=1) >= 6
    assert ak.all(ak.num(reco.top) == 2 * enough)
    assert ak.all(reco.status == ak.where(enough, 0, Status.TOO_FEW_JETS.value))
    assert ak.all(reco.prob[~enough] == 0)
    assert all(len(set(row)) == len(row) for row in indices(reco))
    assert ak.all(passing(jets)[ak.Array(indices(reco))])

    p = momenta(jets)
    w = p[reco.w.jetIdx1] + p[reco.w.jetIdx2]
    for got, wanted in ((reco.w, w), (reco.top, w + p[reco.top.bJetIdx])):
        for name in ("pt", "eta", "phi", "mass"):
            np.testing.assert_allclose(
                flat(got[name]), flat(getattr(wanted, name)), rtol=1e-5, atol=1e-6
            )
    assert ak.all(reco.top.pt[enough, 0] >= reco.top.pt[enough, 1])
    assert ak.all(p[reco.w.jetIdx1].pt >= p[reco.w.jetIdx2].pt)
    assert ak.all((reco.prob <= reco.top.prob + 1e-5) & (reco.top.prob <= reco.w.prob + 1e-5))
    assert ak.all((reco.top[enough, 0] + reco.top[enough, 1]).mass > reco.top.mass[enough, 0])


@pytest.mark.parametrize("decoder", ["joint", "iterative"])
@given(seed=st.integers(0, 2**32 - 1))
@seeded
def test_jet_order_does_not_matter(jets, decoder, seed):
    tied = ak.with_field(jets, np.round(jets.pt / 10) * 10 + 1, "pt")[:200]  # many equal pT
    noise = ak.unflatten(np.random.default_rng(seed).random(ak.count(tied.pt)), ak.num(tied))
    order, pairton = ak.argsort(noise), Pairton.load(decoder=decoder)
    first, second = pairton(tied), pairton(tied[order])
    assert order[ak.Array(indices(second))].tolist() == indices(first)
    assert ak.array_equal(first.prob, second.prob)


@given(st.lists(st.integers(0, 599), min_size=1, max_size=30))
@seeded
def test_other_events_do_not_matter(pairton, jets, reco, rows):
    assert_same(pairton(jets[rows]), reco[rows])


@given(st.floats(-3, 3), st.sampled_from([1, -1]), st.sampled_from([1, -1]))
@seeded
def test_the_colliders_symmetries(pairton, jets, reco, angle, mirror, flip):
    moved = ak.with_field(
        ak.with_field(jets, mirror * jets.phi + angle, "phi"), flip * jets.eta, "eta"
    )
    assert_same(pairton(moved), reco)


def test_threads_do_not_matter_and_torchs_setting_is_left_alone(jets, reco):
    many, before = ak.concatenate([jets] * 6), torch.get_num_threads()
    assert_same(Pairton.load(threads=3)(many), ak.concatenate([reco] * 6))
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("decoder", ["joint", "iterative"])
def test_a_lower_precision_moves_results_only_a_little(jets, decoder, precision):
    exact, rough = (
        Pairton.load(decoder=decoder, precision=p)(jets[:200]) for p in ("float32", precision)
    )
    same = np.array([a == b for a, b in zip(indices(exact), indices(rough), strict=True)])
    assert same.mean() > 0.95
    assert 0 < ak.max(abs(exact.prob - rough.prob)[same]) < 0.05
    assert exact.type == rough.type


def test_no_events_and_no_jets(pairton, jets, reco):
    assert pairton(jets[:0]).type.content == reco.type.content
    assert pairton(jets[:3, :0]).tolist() == [{"top": [], "w": [], "prob": 0, "status": 1}] * 3


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("pt", np.nan),
        ("pt", np.inf),
        ("pt", 1e9),
        ("eta", np.nan),
        ("eta", -np.inf),
        ("phi", np.nan),
        ("phi", -999),
        ("mass", np.inf),
    ],
)
def test_a_bad_jet_is_left_out_and_flagged(pairton, jets, field, value):
    jets = jets[passing(jets)[:, 4]]
    got = pairton(changed(jets, field, 4, value))
    wanted = pairton(jets, mask=ak.local_index(jets) != 4)
    assert ak.all(got.status == wanted.status | Status.BAD_JET.value)
    assert indices(got) == indices(wanted)
    assert np.all(np.isfinite(flat(got)))


def test_missing_jets_and_events(pairton, jets, reco):
    padded = pairton(ak.pad_none(jets, 20))
    assert indices(padded) == indices(reco)
    masked = pairton(jets.mask[np.arange(len(jets)) > 0])
    assert masked.status[0] == Status.TOO_FEW_JETS
    assert_same(masked[1:], reco[1:])


def test_a_negative_mass_counts_as_zero(pairton, jets):
    assert_same(pairton(changed(jets, "mass", 1, -0.5)), pairton(changed(jets, "mass", 1, 0.0)))


def test_extreme_but_finite_jets_give_finite_results(jets):
    wide = Pairton.load(pt_min=0, eta_max=np.inf)
    extreme = changed(changed(changed(jets, "pt", 0, 4e4), "eta", 0, 9.9), "pt", 5, 1e-20)
    clones = jets[:, [0] * 7]
    for reco in (wide(extreme), wide(clones)):
        assert ak.all(ak.num(reco.top) == 2)
        assert np.all(np.isfinite(flat(reco)))


def test_only_the_hardest_of_sixty_jets_are_used(pairton, jets):
    busy = ak.unflatten(ak.flatten(jets[passing(jets)])[:180], 60)
    rank = ak.argsort(ak.argsort(busy.pt, ascending=False))
    got = pairton(busy)
    assert got.status.tolist() == [Status.TOO_MANY_JETS] * 3
    assert indices(got) == indices(pairton(busy, mask=rank < 16))


def test_units(pairton, jets, reco):
    mev = ak.with_field(ak.with_field(jets, jets.pt * 1000.0, "pt"), jets.mass * 1000.0, "mass")
    assert_same(pairton(mev, unit="MeV"), reco)
    with pytest.raises(PairtonError, match='unit="MeV"'):
        pairton(mev)
    with pytest.raises(PairtonError, match='unit="GeV"'):
        pairton(jets, unit="MeV")
    with pytest.raises(PairtonError, match="same unit"):
        pairton(ak.with_field(jets, mev.mass, "mass"))


def test_ways_to_give_tags(pairton, jets, reco):
    scored = ak.with_field(
        ak.without_field(jets, "btag"), ak.where(jets.btag, 0.9, -1.0), "btagDeep"
    )
    assert_same(pairton(scored, btag=scored.btagDeep > 0.5), reco)
    assert_same(pairton(scored, btag="btagDeep", btag_min=0.9), reco)
    assert_same(Pairton.load(btag="btagDeep", btag_min=0.5)(scored), reco)
    assert_same(Pairton.load(btag_min=0.5)(scored, btag="btagDeep"), reco)
    assert_same(Pairton.load(btag_min=3)(scored, btag=scored.btagDeep > 0.5), reco)
    with pytest.raises(PairtonError, match=r"btag_min=.*btagDeep"):
        pairton(scored)
    with pytest.raises(PairtonError, match="btag_min="):
        pairton(scored, btag=scored.btagDeep)
    with pytest.raises(PairtonError, match="one value for each jet"):
        pairton(scored, btag=jets.btag[:, 1:])


def test_vector_arrays_in_any_coordinates(pairton, jets, reco):
    p = momenta(jets)
    assert_same(pairton(p, btag=jets.btag), reco)
    assert_same(
        pairton(vector.zip({"px": p.px, "py": p.py, "pz": p.pz, "E": p.E}), btag=jets.btag), reco
    )


def test_it_pickles_without_its_weights(pairton, jets, reco):
    stored = pickle.dumps(pairton)
    assert len(stored) < 2_000
    assert_same(pickle.loads(stored)(jets), reco)
    assert ak.all(pickle.loads(pickle.dumps(reco)).top.px == reco.top.px)
    assert Pairton.load().model is pairton.model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "ttz"}, "no model ttz.*ttbar"),
        ({"decoder": "best"}, "'joint' or 'iterative'"),
        ({"precision": "half"}, "'float32', 'float16'"),
        ({"pt_min": float("nan")}, "pt_min"),
        ({"eta_max": -1}, "eta_max"),
        ({"btag_min": 0.5, "btag_bit": 1}, "not both"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(PairtonError, match=message):
        Pairton.load(**options)


@needs_gpu
@pytest.mark.parametrize("decoder", ["joint", "iterative"])
def test_the_gpu_agrees_with_the_cpu(jets, decoder):
    assert_same(*(Pairton.load(device=device, decoder=decoder)(jets) for device in ("cuda", "cpu")))
