from pathlib import Path

import awkward as ak
import pytest
import uproot
from helpers import BOOSTED, DATA, SAMPLE, fails, hep, succeeds

from pairton_hep import PairtonError, display


def lines(ax, color):
    return {frozenset(line.get_xdata().tolist()) for line in ax.lines if line.get_color() == color}


def test_the_edges_and_titles_are_those_of_the_candidates(jets, pairton):
    reco = pairton(jets, top_k=2)
    row = int(ak.argmax(reco.prob))
    figure, eta = display(jets[row], pairton), jets.eta[row].tolist()
    for ax, shown in zip(figure.axes, [reco[row], *reco[row].alternatives], strict=True):
        assert f"probability {shown.prob:.2f}" in ax.get_title()
        assert lines(ax, "C1") == {frozenset({eta[w.jetIdx1], eta[w.jetIdx2]}) for w in shown.w}
        pairs = zip(shown.top, shown.w, strict=True)
        assert lines(ax, "C0") == {
            frozenset({eta[t.bJetIdx], eta[w[i]]}) for t, w in pairs for i in ("jetIdx1", "jetIdx2")
        }
    with pytest.raises(PairtonError, match="one event"):
        display(jets)


def test_the_papers_steps_and_the_truth(reco):
    event = uproot.open(SAMPLE)["Delphes"].arrays(entry_stop=600)[int(ak.argmax(reco.prob))]
    figure = display(event, decoder="iterative")
    titles = [ax.get_title() for ax in figure.axes]
    assert titles[:3] == ["Step 1: W", "Step 2: W", "Step 3: Top and Top"]
    assert "(right)" in titles[3]
    assert [len(lines(ax, "black")) for ax in figure.axes[:3]] == [1, 2, 6]


@pytest.mark.parametrize(
    "arguments",
    [
        (BOOSTED, "--fatjets", "fatjet"),
        (DATA / "ttbar-ljets.root", "--model", "ttbar-ljets"),
        (SAMPLE, "--pt-min", 900),
    ],
)
def test_the_command(arguments):
    succeeds(hep("display", *arguments, "--entry", 3))
    assert Path("event_3.png").stat().st_size > 10_000
    fails(hep("display", *arguments, "--entry", 10**6), "no entry 1000000")
