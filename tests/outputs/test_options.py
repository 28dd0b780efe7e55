"""Partial events, large jets, runners-up, the fit and the truth, through every interface."""

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from helpers import (
    BOOSTED,
    DATA,
    SAMPLE,
    annotate,
    annotated,
    assert_same,
    fails,
    flat,
    hep,
    indices,
    read_jets,
    slots_of,
    succeeds,
    write,
)
from scipy.optimize import minimize

from pairton_hep import Kind, Pairton, PairtonError, PairtonProcessor, Status

KINEMATICS = ("pt", "eta", "phi", "mass")


@pytest.fixture(scope="module")
def events():
    """Boosted top pairs of every multiplicity, with large jets."""
    return uproot.open(BOOSTED)["Delphes"].arrays(entry_stop=600)


def momenta(events, name):
    stored = [events[f"{name}_{field}"] for field in ("pt", "eta", "phi", "m")]
    return vector.zip(
        {k: ak.values_astype(v, float) for k, v in zip(KINEMATICS, stored, strict=True)}
    )


def test_partial_adds_events_and_changes_no_other(events, pairton):
    plain, partial = pairton(events), pairton(events, partial=True)
    jets = ak.sum((events.jet_pt > 25) & (abs(events.jet_eta) < 2.5), axis=1)
    assert (
        ak.num(partial.top).tolist()
        == ak.num(partial.w).tolist()
        == np.minimum(jets // 3, 2).tolist()
    )
    assert_same(partial[jets >= 6], plain[jets >= 6])
    one = partial[(jets >= 3) & (jets < 6)]
    assert len(one) > 100
    np.testing.assert_allclose(one.prob, one.top.prob[:, 0], atol=1e-5)
    assert partial.type == plain.type


def test_tth_can_lack_a_jet_and_keep_its_higgs_boson():
    jets = read_jets(DATA / "tth.root")
    seven = jets[ak.sum((jets.pt > 25) & (abs(jets.eta) < 2.5), axis=1) == 7]
    reco = Pairton.load("tth", partial=True)(seven)
    assert ak.all(ak.num(reco.top) + ak.num(reco.higgs) == 2)
    assert 0.2 < ak.mean(ak.num(reco.higgs)) < 1


def test_large_jets(events, pairton):
    reco = pairton(events, fatjets="fatjet")
    small, large, kinds = momenta(events, "jet"), momenta(events, "fatjet"), reco.top.kind
    assert set(flat(kinds)) == {Kind.RESOLVED, Kind.SEMI_MERGED, Kind.MERGED}
    assert ak.all(ak.is_none(reco.w, axis=1) == (kinds == Kind.MERGED))
    assert ak.all(ak.is_none(reco.top.bJetIdx, axis=1) == (kinds == Kind.MERGED))
    merged, semi = reco.top[kinds == Kind.MERGED], reco[["top", "w"]]
    np.testing.assert_allclose(flat(merged.mass), flat(large[merged.fatJetIdx].mass), rtol=1e-4)
    top, w = semi.top[kinds == Kind.SEMI_MERGED], semi.w[kinds == Kind.SEMI_MERGED]
    np.testing.assert_allclose(
        flat(top.mass), flat((large[w.fatJetIdx] + small[top.bJetIdx]).mass), rtol=1e-4
    )
    assert ak.all(reco.top.pt == ak.sort(reco.top.pt, ascending=False))

    used_large = ak.drop_none(ak.concatenate([reco.top.fatJetIdx, reco.w.fatJetIdx], axis=1))
    used_small = ak.drop_none(
        ak.concatenate([reco.top.bJetIdx, reco.w.jetIdx1, reco.w.jetIdx2], axis=1)
    )
    first, second = ak.unzip(ak.cartesian([large[used_large], small[used_small]]))
    assert ak.min(first.deltaR(second)) >= 0.8
    assert all(
        len(set(row)) == len(row) for used in (used_large, used_small) for row in used.tolist()
    )
    without = ak.num(large) == 0
    assert indices(reco[without]) == indices(pairton(events, partial=True)[without])


def test_all_options_are_stored_and_read_back(events, pairton):
    options = {"fatjets": "fatjet", "top_k": 2, "fit": True, "truth": True}
    path = write("in.root", {name: events[name] for name in events.fields if name[0] != "n"})
    stored = annotated(path, "--fatjets", "fatjet", "--top-k", 2, "--fit", "--truth")
    assert ak.almost_equal(
        ak.nan_to_num(stored), ak.nan_to_num(pairton(events, **options)), atol=1e-4
    )
    tree = uproot.open("out.root")["Pairton"]
    assert {
        "Reco_fitMass",
        "Reco_fitChi2",
        "Reco_match",
        "RecoTop_match",
        "RecoW_match",
        "RecoAlt_prob",
    } <= set(tree.keys())
    assert -1 not in flat(tree["RecoTop_bJetIdx"].array())
    succeeds(hep("plot", "out.root", "--truth"))
    out = PairtonProcessor(**options).process(events)["events"]
    assert out["w_mass"].sum(flow=True).value == ak.count(stored.w.mass)
    assert out["top_mass"][{"match": "right"}].sum(flow=True).value == ak.sum(stored.top.match == 1)


def test_delphes_and_nanoaod_names_of_substructure(events, pairton):
    wanted = pairton(events, fatjets="fatjet")
    fields = {
        k: events[f"fatjet_{v}"] for k, v in zip(KINEMATICS, ("pt", "eta", "phi", "m"), strict=True)
    }
    one = ak.ones_like(events.fatjet_pt)
    taus = [one, events.fatjet_tau21, events.fatjet_tau21 * events.fatjet_tau32, one, one]
    nano = (
        fields
        | {"msoftdrop": events.fatjet_msoftdrop}
        | {f"tau{i + 1}": t for i, t in enumerate(taus)}
    )
    groomed = ak.zip({"x": 0 * one, "y": 0 * one, "z": 0 * one, "t": events.fatjet_msoftdrop})
    delphes = fields | {
        "SoftDroppedJet": groomed,
        "Tau_5": ak.concatenate([t[..., None] for t in taus], axis=2),
    }
    for layout in (nano, delphes):
        got = pairton(events, fatjets=ak.zip(layout, depth_limit=2))
        assert np.mean(np.isclose(got.prob, wanted.prob, atol=1e-3)) > 0.98
    bare = pairton(events, fatjets=ak.zip(fields))
    assert 0.01 < ak.mean(abs(bare.prob - wanted.prob)) < 0.15


def test_runners_up(jets, pairton, reco):
    got = pairton(jets, top_k=7)
    assert_same(got, reco)
    assert ak.all(ak.num(got.alternatives) == 7 * (ak.num(reco.top) > 0))
    chances = ak.concatenate([got.prob[:, None], got.alternatives.prob], axis=1)
    assert ak.all(chances[:, 1:] <= chances[:, :-1] + 1e-6)
    found = got[ak.num(got.top) > 0]
    ranked = [slots_of(found), *(slots_of(found.alternatives[:, rank]) for rank in range(7))]
    assert all(
        len(set(map(str, answers))) == 8
        for answers in zip(*(r.tolist() for r in ranked), strict=True)
    )
    for rank in (0, 1, 7):
        asked = pairton.probability(jets[ak.num(got.top) > 0], ranked[rank])
        np.testing.assert_allclose(asked, chances[ak.num(got.top) > 0, rank], atol=1e-5)


def test_the_probability_of_an_assignment_of_ones_own(jets, pairton, reco):
    best = slots_of(reco)
    swapped = ak.concatenate([best[:, 3:4], best[:, 5:], best[:, 4:5], best[:, :3]], axis=1)
    np.testing.assert_allclose(pairton.probability(jets, swapped), reco.prob, atol=1e-5)
    assert not ak.any(
        pairton.probability(
            jets, best, mask=ak.local_index(jets) != ak.fill_none(ak.firsts(best), -1)
        )
    )
    for bad in (best[:, :5], best * 0, best + 50):
        with pytest.raises(PairtonError, match="the assignment"):
            pairton.probability(jets, bad)


def test_b_quarks_can_be_made_to_take_tagged_jets(jets, pairton, reco):
    got = pairton(jets, tagged_b=True, top_k=30)
    tags = ak.sum(jets.btag[(jets.pt > 25) & (abs(jets.eta) < 2.5)], axis=1)
    assert ak.all((got.status & Status.TOO_FEW_BTAGS.value > 0) == (tags < 2))
    assert ak.all(jets.btag[got.top.bJetIdx])
    assert ak.all(jets.btag[ak.flatten(got.alternatives.top.bJetIdx, axis=2)])
    already = ak.all(jets.btag[reco.top.bJetIdx] == 1, axis=1) & (tags >= 2)
    assert_same(got[already], reco[already])


def test_the_fit_equals_a_general_minimiser(jets, pairton):
    reco = pairton(jets, fit=True, fit_stochastic=0.8, fit_constant=0.05)
    assert ak.all(np.isnan(reco.fitMass) == (ak.num(reco.top) == 0))
    for row in np.flatnonzero(reco.prob > 0.05)[:8]:
        chosen = jets[row][slots_of(reco)[row]]
        p = vector.array({k: chosen[k].to_numpy().astype(float) for k in KINEMATICS})

        def masses(x, p=p):
            scaled = p * np.exp(x)
            return [
                scaled[s].sum().mass for s in (slice(0, 3), slice(3, 6), slice(1, 3), slice(4, 6))
            ]

        best = minimize(
            lambda x, p=p: np.sum(x**2 / (0.8**2 / p.pt + 0.05**2)),
            np.zeros(6),
            constraints={
                "type": "eq",
                "fun": lambda x: np.subtract(masses(x)[1:], [masses(x)[0], 80.4, 80.4]),
            },
        )
        assert (reco.fitMass[row], reco.fitChi2[row]) == pytest.approx(
            (masses(best.x)[0], best.fun), rel=2e-3, abs=1e-3
        )


@pytest.mark.parametrize(
    ("model", "widest"), [("ttbar", 0.068), ("ttbar-ljets", 0.1), ("tth", 0.09)]
)
def test_the_fit_narrows_the_peak(model, widest):
    reco = annotated(DATA / f"{model}.root", "--model", model, "--fit", "--truth")
    low, median, high = np.quantile(reco.fitMass[reco.match == 1].to_numpy(), [0.16, 0.5, 0.84])
    assert median == pytest.approx(167, abs=6)
    assert (high - low) / 2 / median < widest


def test_the_truth_columns(jets, pairton):
    got = annotated(SAMPLE, "--truth")[: len(jets)]
    for event, reco in zip(jets.tolist(), got.tolist(), strict=True):
        present = {jet["label"] for jet in event if jet["pt"] > 25 and abs(jet["eta"]) < 2.5}
        true = [t for t in ((1, {2, 3}), (4, {5, 6})) if present >= {t[0], *t[1]}]
        found = [
            (event[top["bJetIdx"]]["label"], {event[w[i]]["label"] for i in ("jetIdx1", "jetIdx2")})
            for top, w in zip(reco["top"], reco["w"], strict=True)
        ]
        missed = any(t not in found for t in true)
        assert [t["match"] for t in reco["top"]] == [1 if t in true else missed - 1 for t in found]
        assert reco["match"] == (-1 if len(true) < 2 or not found else 0 if missed else 1)
    with pytest.raises(PairtonError, match="has no truth"):
        pairton(jets, truth=True)


@pytest.mark.parametrize("option", [("--partial",), ("--top-k", 2), ("--fatjets", "fatjet")])
def test_what_the_papers_method_cannot_do_is_refused(option):
    fails(
        annotate(BOOSTED, "-o", "x.root", "--decoder", "iterative", *option),
        option[0],
        "joint method",
    )
