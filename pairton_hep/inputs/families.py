"""What is known about each family of ntuples. No other module guesses at names.

Names are compared without regard to case, dots, underscores or ATLAS's ``_NOSYS``.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from pairton_hep.inputs.events import Array

SPELLINGS = {
    "pt": ("pt",),
    "mass": ("mass", "m"),
    "energy": ("energy", "e"),
    "px": ("px", "x"),
    "py": ("py", "y"),
    "pz": ("pz", "z"),
    "met": ("pt", "met", "et", "", "mag"),
    "met_x": ("px", "x", "mpx", "ex", "etx"),
    "met_y": ("py", "y", "mpy", "ey", "ety"),
    "label": ("truthmatch",),
    "flavor": ("hadronflavour", "flavor", "flavour", "hadronconeexcltruthlabelid", "trueflav"),
    "parton_flavor": ("partonflavour", "partontruthlabelid", "flavor", "flavour"),
    "valid": ("mask",),
    "groomed_mass": (
        "msoftdrop",
        "softdropmass",
        "msd",
        "sdmass",
        "softdroppedjet",
        "softdroppedp4[5]",
        "softdroppedp4_5",
    ),
    "taus": ("tau[5]", "tau_5"),
    "tau1": ("tau1", "tau1wta"),
    "tau2": ("tau2", "tau2wta"),
    "tau3": ("tau3", "tau3wta"),
}
"""Of a collection's fields, in order of preference."""

COUNTERS = ("n{}", "n{}s", "{}n", "{}sn", "{}size", "num{}", "num{}s", "{}num", "{}count")
"""Of the number of filled slots in a padded array, for a collection's name in the singular."""

NOT_SMALL_JETS = re.compile(r"gen|truth|fat|large|sub|tau|track|soft|corrt1|kt10|ak8", re.I)
YES_OR_NO_TAGS = ("btag", "btagged", "isbtag", "isbtagged")
TRUTH = re.compile(r"tru(th|e)|gen|flavou?r|label|parton|hadron|match|^mc|^is_?b(_?jet)?$", re.I)
"""Fields that may be truth, and so are never taken or offered as a tagger."""

QUARKS = "quark"
"""The collection of a labelled ntuple that holds the true quark of each slot."""
WEIGHT_LIKE = re.compile(r"weights?(?!ed)|wgt", re.I)


@dataclass(frozen=True)
class Flag:
    """A quality requirement on jets or leptons. It applies where all its fields exist."""

    name: str
    fields: tuple[str, ...]
    passes: Callable[..., Array]


@dataclass(frozen=True)
class Family:
    name: str
    marks: tuple[str, ...] = ()
    """Regular expressions. A file is of this family if one of them matches one of its columns."""
    trees: tuple[str, ...] = ()
    taggers: str = r"b_?tag|dl1|gn2|mv2|csv|deep(jet|flav)"
    """A regular expression for the fields to offer as b-taggers."""
    not_taggers: str = r"[CSQ]v[A-Z]|QG|Tau|UDG|Ele$|Mu$|C$|prob|Link|SF|[wW]eight|^Deep\w+_[a-z]"
    bit_mask: str | None = None
    """The field whose bits are b-tags."""
    leptons: tuple[tuple[str, ...], ...] = (
        ("electron", "electrons", "el", "ele", "elec"),
        ("muon", "muons", "mu", "muontight", "muonloose"),
        ("lepton", "leptons", "lep"),
    )
    """Of each group, the first collection that exists is used."""
    met: tuple[str, ...] = ("missinget", "puppimet", "met", "pfmet", "etmiss", "ptmiss")
    weights: tuple[str, ...] = (
        *("genweight", "weight", "weightmc", "eventweight", "mcweight", "mceventweight"),
        *("evtweight", "generatorweight", "weights", "wgt"),
    )
    has_other_weights: bool = False
    """Whether its other columns that look like weights are known to be corrections."""
    sum_of_weights: tuple[str, str] | None = None
    """The tree and the branch with the generator's sum of weights before any skim."""
    jet_flags: tuple[Flag, ...] = ()
    lepton_flags: tuple[Flag, ...] = ()
    flag_fields: str | None = None
    """A regular expression for full column names that say whether a jet or lepton is selected."""
    record: Mapping[str, str] = field(default_factory=dict)
    """The columns of the generator's particles."""
    record_momenta: Mapping[str, str] = field(default_factory=dict)
    """More of them, which only efficiencies against the true pT need."""


def _run_3_tight_id(
    eta: Array, ch_hef: Array, ne_hef: Array, ne_emef: Array, charged: Array, neutral: Array
) -> Array:
    """CMS's tight ID of Run 3 jets. NanoAOD v15 stores what it is made from, but not the result."""
    central = (ne_hef < 0.99) & (ne_emef < 0.9) & (ch_hef > 0.01)
    central &= (charged > 0) & (charged.astype(int) + neutral > 1)
    return np.select(
        [abs(eta) <= 2.6, abs(eta) <= 2.7, abs(eta) <= 3.0],
        [central, (ne_hef < 0.9) & (ne_emef < 0.99), ne_hef < 0.99],
        (neutral >= 2) & (ne_emef < 0.4),
    ).astype(bool)


_CMS_JET_FLAGS = (
    Flag("tight jet ID", ("jetId",), lambda bits: bits.astype(np.int64) & 2 != 0),
    Flag(
        "tight jet ID",
        ("eta", "chHEF", "neHEF", "neEmEF", "chMultiplicity", "neMultiplicity"),
        _run_3_tight_id,
    ),
)
# NanoAOD lists every lepton candidate, most of them inside jets.
_CMS_LEPTON_FLAGS = (
    Flag("cutBased>=3", ("cutBased",), lambda level: level >= 3),
    Flag("tightId", ("tightId",), lambda passed: passed != 0),
    Flag("pfRelIso04_all<0.15", ("pfRelIso04_all", "tightId"), lambda iso, _: iso < 0.15),
)

DELPHES = Family(
    "Delphes",
    marks=(r"(?i:jet)\w*\.PT$",),
    trees=("Delphes",),
    bit_mask="BTag",
    weights=("eventweight", *Family.weights),
    has_other_weights=True,
    record={
        "pdg_id": "Particle.PID",
        "mother": "Particle.M1",
        "eta": "Particle.Eta",
        "phi": "Particle.Phi",
        "daughter": "Particle.D1",
    },
    record_momenta={"pt": "Particle.PT", "mass": "Particle.Mass"},
)
NANOAOD = Family(
    "NanoAOD",
    marks=(r"^Jet[._](jetId|rawFactor|chHEF)$", r"^GenPart[._]pdgId$", r"^luminosityBlock$"),
    trees=("Events",),
    has_other_weights=True,
    sum_of_weights=("Runs", "genEventSumw"),
    jet_flags=_CMS_JET_FLAGS,
    lepton_flags=_CMS_LEPTON_FLAGS,
    record={
        "pdg_id": "GenPart_pdgId",
        "mother": "GenPart_genPartIdxMother",
        "eta": "GenPart_eta",
        "phi": "GenPart_phi",
    },
    record_momenta={"pt": "GenPart_pt", "mass": "GenPart_mass"},
)
TOP_CP_TOOLKIT = Family(
    "TopCPToolkit",
    marks=(r"_NOSYS$",),
    weights=("weightmc", *Family.weights),
    has_other_weights=True,
    flag_fields=r"^(?!.*(BEff|Continuous|__)).*[._]select_\w+$",  # not b-tags, nor variations
)
ATLAS_OPEN_DATA = Family(
    "ATLAS Open Data",
    marks=(r"^jet[._](MV2c10|btag_quantile)$", r"^mcWeight$"),
    weights=("mcweight", *Family.weights),
)
PHYSLITE = Family(
    "PHYSLITE",
    marks=(r"^AnalysisJetsAux",),
    trees=("CollectionTree",),
    has_other_weights=True,
)
SPANET = Family("SPANet", marks=(r"\.MASK$",))
# Skims of NanoAOD keep some of its fields under any name, and those mean what they meant.
PLAIN = Family("flat ntuple", jet_flags=_CMS_JET_FLAGS, lepton_flags=_CMS_LEPTON_FLAGS)

FAMILIES = (DELPHES, NANOAOD, TOP_CP_TOOLKIT, ATLAS_OPEN_DATA, PHYSLITE, SPANET, PLAIN)
BOOKKEEPING_TREES = ("Runs", "LuminosityBlocks", "MetaData", "ParameterSets")


def family_of(columns: Iterable[str]) -> Family:
    text = "\n".join(columns)
    matching = (f for f in FAMILIES if any(re.search(m, text, re.MULTILINE) for m in f.marks))
    return next(matching, PLAIN)
