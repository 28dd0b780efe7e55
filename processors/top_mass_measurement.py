"""A measurement of the top mass in all-hadronic events, from simulation to the fit.

    python processors/top_mass_measurement.py FOLDER

It simulates the samples that FOLDER lacks, which needs Delphes; or put your own there under the
same names. It needs iminuit: pip install ".[fit]". The steps are:

1. Reconstruct every sample in one pass, with a model that does not know the top mass.
2. Take the shape of the QCD background from the pseudo-data's events without b-tags, and let
   the fit tilt it.
3. Fit templates of the fitted top mass and of the W mass, which pins the jet energy scale.

It writes histograms, templates for Combine, two plots and result.json to FOLDER.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import hist
import matplotlib.pyplot as plt
import mplhep
import numpy as np
from coffea import processor
from coffea.analysis_tools import Weights
from coffea.nanoevents import BaseSchema
from iminuit import Minuit
from iminuit.cost import poisson_chi2
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from pairton_hep import (
    JetScale,
    PairtonProcessor,
    normalise,
    plot_stack,
    save_histograms,
    save_templates,
)

TEMPLATE_MASSES = (162.5, 167.5, 172.5, 177.5, 182.5)
CENTRAL = "ttbar_172.5"
CROSS_SECTIONS = {"ttbar": 380.0, "qcd": 500_000.0, "qcd_bb": 2_000.0}  # pb, roughly
JET_SCALE, TAG_RATE = 0.02, 0.05  # one standard deviation of each
QCD = {"qcd": "HardQCD:all = on", "qcd_bb": "HardQCD:hardbbbar = on"}
MASS_AXIS = hist.axis.Regular(18, 120, 255, name="mass", label="Fitted top mass [GeV]")
WIDE_AXIS = hist.axis.Regular(24, 105, 285, name="mass")  # with room to stretch a template
FITTED_BINS = slice(2, 20)  # those of MASS_AXIS
W_AXIS = hist.axis.Variable([0, 74, 79, 84, 200], name="w", label="Mean W mass [GeV]")


def sample(folder, name, collisions, seed, options, full):
    path = folder / f"{name}.root"
    if not path.exists():
        mode = () if full else ("--fast", "--smeared")
        program = Path(sys.executable).with_name("pairton-hep")
        arguments = ["-o", path, "-n", collisions, "--seed", seed, *options, *mode]
        subprocess.run([program, "simulate", *map(str, arguments)], check=True)
    return {"files": {str(path.resolve()): "Delphes"}}


def is_selected(events):
    return (events.jet_pt > 25) & (abs(events.jet_eta) < 2.5)


def tags(events):
    return ak.sum(events.jet_bTag[is_selected(events)], axis=1)


def tags_or_stand_ins(events):
    """In an event without tags two jets, chosen by the digits of their phi, count as tagged.

    So the untagged region is reconstructed as the signal region is, and QCD has the same shape.
    """
    draw = ak.where(is_selected(events), 1000 * events.jet_phi % 1, 2)
    return ak.where(tags(events) == 0, ak.argsort(ak.argsort(draw)) < 2, events.jet_bTag == 1)


def weights(events):
    """The generator's weight, and a change in the rate at which b-jets are tagged."""
    b_jets = events.jet_bTag[(events.jet_flavor == 5) & (events.jet_pt > 25)]
    rate, found = 0.68, Weights(len(events))
    varied = [
        ak.prod(ak.where(b_jets == 1, factor, (1 - rate * factor) / (1 - rate)), axis=1)
        for factor in (1 + TAG_RATE, 1 - TAG_RATE)
    ]
    found.add("generator", events.weight)
    found.add("btag", np.ones(len(events)), *varied)
    return found


ANALYSIS = PairtonProcessor(
    "ttbar-anymass",
    fit=True,
    tagged_b=True,
    min_prob=0.03,
    btag=tags_or_stand_ins,
    weight=weights,
    variations={"jes_up": JetScale(1 + JET_SCALE), "jes_down": JetScale(1 - JET_SCALE)},
    event_selection=lambda events: tags(events) != 1,
    regions={
        "signal": lambda events, reco: (reco.fitChi2 < 6) & (tags(events) >= 2),
        "untagged": lambda events, reco: (reco.fitChi2 < 6) & (tags(events) == 0),
    },
    binning={"fit_mass": MASS_AXIS},
    histograms={
        "masses": (
            [WIDE_AXIS, W_AXIS],
            lambda events, reco: [reco.fitMass, ak.mean(reco.w.mass, axis=1)],
        )
    },
)


def counts(out, dataset, region="signal", systematic="nominal", bins=FITTED_BINS):
    return out[dataset]["masses"][{"region": region, "systematic": systematic}].values()[bins]


def cumulative(values):
    """The number of events below any fitted mass, for each bin of the W mass."""
    return CubicSpline(WIDE_AXIS.edges, np.pad(values.cumsum(0), ((1, 0), (0, 0))))


def stretched(below, factor, axis):
    """The counts in the bins of `axis`, if every fitted mass were `factor` times as large."""
    return np.diff(below(axis.edges / factor), axis=0).clip(min=1e-3)


def smoothed(values):
    """Taking the two masses as independent, and neighbouring bins as alike, steadies a template."""
    return np.outer(gaussian_filter1d(values.sum(1), 1.0, mode="nearest"), values.sum(0))


@dataclass
class Model:
    """The expected counts in the signal region, as a function of the fit's parameters.

    The peak follows the true mass, so a sample of one mass can be stretched to any other. Then all
    samples make one template, with far less noise than an interpolation between them has.
    """

    below: CubicSpline
    """The `cumulative` signal for a top of 172.5 GeV."""
    shifts: dict
    """For each systematic, the same after a change by one standard deviation."""
    qcd: np.ndarray

    @classmethod
    def of(cls, out, masses, qcd):
        def pooled(systematic):
            samples = (counts(out, f"ttbar_{m}", "signal", systematic, slice(None)) for m in masses)
            parts = [
                stretched(cumulative(s), 172.5 / m, WIDE_AXIS)
                for s, m in zip(samples, masses, strict=True)
            ]
            return np.mean(parts, axis=0)

        nominal, shifts = pooled("nominal"), {}
        for name, pair in {"jes": ("jes_up", "jes_down"), "btag": ("btagUp", "btagDown")}.items():
            up, down = map(pooled, pair)
            shifts[name] = cumulative(nominal * np.sqrt(up / down).clip(1 / 3, 3))
        return cls(cumulative(nominal), shifts, qcd)

    def signal(self, mass, jes=0.0, btag=0.0):
        nominal, with_jes, with_btag = (
            stretched(below, mass / 172.5, MASS_AXIS).ravel()
            for below in (self.below, self.shifts["jes"], self.shifts["btag"])
        )
        return nominal * (with_jes / nominal) ** jes * (with_btag / nominal) ** btag

    def background(self, number, tilt):
        """QCD with b-quarks is not quite like that without, so its slope in mass is left free."""
        shape = self.qcd * np.exp(tilt * np.linspace(-1, 1, len(self.qcd)))[:, None]
        return number * shape.ravel() / shape.sum()

    def fit(self, observed, constraints=(0.0, 0.0)):
        """The nuisance parameters are in standard deviations, around `constraints`."""

        def cost(mass, strength, background, tilt, jes, btag):
            expected = strength * self.signal(mass, jes, btag) + self.background(background, tilt)
            return (
                poisson_chi2(observed.ravel(), expected)
                + (jes - constraints[0]) ** 2
                + (btag - constraints[1]) ** 2
            )

        minuit = Minuit(
            cost, mass=172.5, strength=1, background=0.2 * observed.sum(), tilt=0, jes=0, btag=0
        )
        minuit.limits["mass"] = 155, 190  # as far as WIDE_AXIS lets the template stretch
        minuit.limits["strength", "background"] = 0, None
        minuit.limits["tilt", "jes", "btag"] = -5, 5
        return minuit.migrad().hesse()


def mass_error(fit):
    """Half the interval in which the profile likelihood is within one standard deviation."""
    interval = fit.minos("mass").merrors["mass"]
    return (interval.upper - interval.lower) / 2


def pseudo_experiments(model, expected, true_mass, number, rng):
    """The fitted masses and their pulls, for Poisson draws of an independent sample.

    The likelihood is no parabola, so a pull is taken from its rise at the true mass.
    """
    masses, pulls = [], []
    for _ in range(number):
        fit = model.fit(rng.poisson(expected), rng.standard_normal(2))
        mass, lowest = fit.values["mass"], fit.fval
        rise = fit.fixto("mass", true_mass).migrad().fval - lowest
        masses.append(mass)
        pulls.append(np.sign(mass - true_mass) * np.sqrt(max(rise, 0)))
    return np.array(masses), np.array(pulls)


def plot_closure(results, pulls, path):
    with plt.style.context([mplhep.style.CMS, {"font.size": 15, "font.family": "DejaVu Sans"}]):
        figure, (left, right) = plt.subplots(1, 2, figsize=(12.8, 5.2), layout="constrained")
        true = [result["true_mass"] for result in results]
        left.axline((172.5, 172.5), slope=1, color="grey", linewidth=1)
        left.errorbar(
            true, [r["mean_mass"] for r in results], [r["error"] for r in results], fmt="o"
        )
        left.set(xlabel="True top mass [GeV]", ylabel="Mean fitted mass [GeV]")
        for mass, these in zip(true, pulls, strict=True):
            label = f"{mass} GeV: mean {these.mean():.2f}, width {these.std():.2f}"
            mplhep.histplot(np.histogram(these, 16, (-4, 4)), label=label, ax=right, yerr=False)
        right.set(xlabel="Pull", ylabel="Pseudo-experiments", ylim=(0, 1.6 * right.get_ylim()[1]))
        right.legend(fontsize=13)
        figure.savefig(path, dpi=100)


def plot_post_fit(model, fit, observed, path):
    def histogram(values, varied=None):
        names = {"nominal": values} | (varied or {})
        found = hist.Hist(
            hist.axis.StrCategory(names, name="systematic"), MASS_AXIS, storage="weight"
        )
        found.view().value = [v.reshape(len(MASS_AXIS), -1).sum(1) for v in names.values()]
        found.view().variance = found.values() * (varied is None)
        return {"mass": found}

    def signal(**changes):
        values = {name: fit.values[name] + changes.get(name, 0) for name in ("mass", "jes", "btag")}
        return fit.values["strength"] * model.signal(**values)

    shifted = {name: signal(**{name: fit.errors[name]}) for name in ("jes", "btag")}
    qcd, more_qcd = (
        model.background(fit.values["background"] + change, fit.values["tilt"])
        for change in (0, fit.errors["background"])
    )
    stack = {
        "data": histogram(observed),
        "qcd": histogram(qcd, {"rate": more_qcd}),
        "ttbar": histogram(signal(), shifted),
    }
    figure = plot_stack(stack, "mass", data="data", samples={"qcd": "QCD", "ttbar": r"$t\bar{t}$"})
    result = f"$m_t$ = {fit.values['mass']:.1f} ± {mass_error(fit):.1f} GeV"
    figure.axes[0].set_title(f"Pseudo-data: {result}", fontsize=15)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--collisions", type=int, default=100_000, help="in each signal sample")
    parser.add_argument("--full", action="store_true", help="run Delphes, not the fast mode")
    parser.add_argument(
        "--data-masses", type=float, nargs="+", default=[168.5, 170.0, 174.0, 176.0]
    )
    parser.add_argument("--luminosity", type=float, default=15.0, help="in 1/pb")
    parser.add_argument("--toys", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    folder, size = arguments.folder, arguments.collisions
    if size < 5 * CROSS_SECTIONS["ttbar"] * arguments.luminosity:
        parser.error("templates need five times the data's collisions; raise --collisions")
    folder.mkdir(parents=True, exist_ok=True)

    fileset = {}
    for seed, (name, process) in enumerate(QCD.items()):
        options = ("--background", "--pythia", process, "--pythia", "PhaseSpace:pTHatMin = 130")
        fileset[name] = sample(folder, name, 2 * size, seed, options, arguments.full)
    for mass in (*TEMPLATE_MASSES, *arguments.data_masses):
        options = ("--pythia", f"6:m0 = {mass}")
        fileset[f"ttbar_{mass}"] = sample(
            folder, f"ttbar_{mass}", size, int(10 * mass), options, arguments.full
        )
    executor = processor.FuturesExecutor(workers=arguments.workers, status=False)
    out = processor.Runner(executor, schema=BaseSchema)(fileset, processor_instance=ANALYSIS)
    cross_sections = {name: CROSS_SECTIONS.get(name, CROSS_SECTIONS["ttbar"]) for name in fileset}
    out = normalise(out, cross_sections, arguments.luminosity)
    save_histograms(out, folder / "histograms.root")
    save_templates(out, "fit_mass", folder / "templates.root")

    rng, results, pulls = np.random.default_rng(0), [], []
    for true_mass in arguments.data_masses:
        dataset = f"ttbar_{true_mass}"
        # Too few of all simulated QCD events have two tags, so the signal region's are b pairs.
        expected = counts(out, dataset) + counts(out, "qcd_bb")
        untagged = counts(out, dataset, "untagged") + counts(out, "qcd", "untagged")
        background = smoothed((untagged - counts(out, CENTRAL, "untagged")).clip(min=1e-3))
        model = Model.of(out, TEMPLATE_MASSES, background)
        observed = rng.poisson(expected)
        fit = model.fit(observed)
        masses, these = pseudo_experiments(model, expected, true_mass, arguments.toys, rng)
        pulls.append(these)
        results.append(
            {
                "true_mass": true_mass,
                "mass": fit.values["mass"],
                "error": mass_error(fit),
                "mean_mass": masses.mean(),
                "pull_mean": these.mean(),
                "pull_width": these.std(),
            }
        )
        print(", ".join(f"{name} {value:.2f}" for name, value in results[-1].items()))
    plot_post_fit(model, fit, observed, folder / "top_mass.png")
    plot_closure(results, pulls, folder / "closure.png")
    (folder / "result.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
