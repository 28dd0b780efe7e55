"""Learn a tagger's likelihood ratios from a user's simulation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from pairton_hep.common.errors import PairtonError, listing, option
from pairton_hep.common.root_files import reading
from pairton_hep.inputs.btags import Tagger
from pairton_hep.inputs.events import Array, Events
from pairton_hep.inputs.labels import LabelReader
from pairton_hep.inputs.likelihood_ratios import (
    KINEMATIC_FEATURES,
    Classifier,
    TaggerCalibration,
    features_of,
)
from pairton_hep.inputs.ntuple import Ntuple
from pairton_hep.inputs.selection import Selection, passing_jets
from pairton_hep.inputs.truth import ORIGINS, jet_origins
from pairton_hep.options import InputOptions
from pairton_hep.topology import Topology

FEWEST_JETS = 300
"""Of each origin."""
MOST_SCORES = 16
_MOST_JETS = 400_000
_QUANTILES = (0.001, 0.15, 0.35, 0.55, 0.7, 0.8, 0.88, 0.95, 0.999)
_WIDTH, _STEPS, _BATCH = 16, 1_500, 2_048
_HELD_OUT = 5  # one jet in so many


@dataclass(frozen=True)
class Calibrated:
    tagger: TaggerCalibration
    origins: Array
    """Of the held-out jets: positions in `ORIGINS`."""
    ratios: Array
    """[held-out jets, 2]"""

    def separations(self) -> dict[str, float]:
        """The area under the ROC curve of each ratio, against W quarks. 0.5 is none."""
        found = {}
        for origin, name in enumerate(ORIGINS[1:], 1):
            ours, theirs = (self.ratios[self.origins == o, origin - 1] for o in (origin, 0))
            found[name] = float(mannwhitneyu(ours, theirs).statistic / len(ours) / len(theirs))
        return found


def _open(
    path: str | Path, options: InputOptions, topology: Topology, scores: Sequence[str]
) -> Ntuple:
    """With the file's yes/no tag if it has one; a score that is being calibrated is not that."""
    untagged = Ntuple(path, options.model_copy(update={"btag": "none"}), topology, also=scores)
    with reading(path):
        reader = untagged.reader
        columns = [reader.jet_column(name, "score") for name in scores]
    own = options.btag is not None or reader.usual_tag() not in (None, *columns)
    if not own:
        return untagged
    with untagged:
        return Ntuple(path, options, topology, also=scores)


def _origins(labels: LabelReader, events: Events, fetch: Any, topology: Topology) -> Array:
    """From truth matching or, without it, from flavour: b, light and c quarks, and all others."""
    if labels.available:
        return jet_origins(labels.labelled(events, fetch), topology)
    jets = labels.reader.jets
    if not (column := jets.collection.find("parton_flavor")):
        raise PairtonError(
            "has no flavour truth; jet_truthmatch, Delphes' Particle, NanoAOD's GenPart, or the "
            "jets' parton flavour is needed"
        )
    flavor = np.abs(jets.column(labels.reader.stacking(fetch), column, events))
    if not np.isin(flavor, (1, 2, 3)).any():
        raise PairtonError(
            f"{column} does not tell light quarks from gluons; truth matching is needed"
        )
    return np.select([flavor == 5, np.isin(flavor, (1, 2, 3, 4))], [1, 0], 2)


def _selected_jets(ntuple: Ntuple, scores: Sequence[str], selection: Selection) -> Iterator[Array]:
    """Chunks of [origin, pT, eta, mass, tag, scores...; jets]."""
    reader, labels = ntuple.reader, LabelReader(ntuple.reader)
    for events, fetch in ntuple.read(1_000 if labels.reads_particles else 20_000):
        with reading(ntuple.source):
            columns = [_origins(labels, events, fetch, reader.topology)]
            columns += [events.jets[name] for name in ("pt", "eta", "mass", "btag")]
            columns += [
                reader.jets.column(reader.stacking(fetch), reader.jet_column(s, "score"), events)
                for s in scores
            ]
        table = np.array(columns, np.float32)
        yield table[
            :, passing_jets(events, selection, reader.topology)[0] & np.isfinite(table).all(0)
        ]


def _knots(values: Array, name: str) -> tuple[float, ...]:
    levels = np.unique(values)
    if len(levels) < 2:
        raise PairtonError(f"{option('score')}: {name} has the same value for every jet")
    knots = (
        levels
        if len(levels) <= len(_QUANTILES)
        else np.quantile(values, _QUANTILES, method="nearest")
    )
    knots = np.unique(knots) if np.ptp(knots) else levels[[0, -1]]
    return tuple(float(str(knot)) for knot in knots)


def _fit(features: Array, origins: Array) -> Classifier:
    x, y = torch.from_numpy(features), torch.from_numpy(origins)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = torch.nn.Linear(x.shape[1], _WIDTH), torch.nn.Linear(_WIDTH, 2)
        model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
        # Stronger decay for fewer jets keeps a small sample from being learnt by heart.
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=min(2.0, 3_000 / len(x)))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=_STEPS)
        for rows in torch.randint(len(x), (_STEPS, _BATCH)):
            optimizer.zero_grad()
            logits = torch.nn.functional.pad(model(x[rows]), (1, 0))
            torch.nn.functional.cross_entropy(logits, y[rows]).backward()
            optimizer.step()
            schedule.step()
    hidden, out = (
        torch.cat([m.weight.T, m.bias[None]]).detach().double().numpy().round(5).tolist()
        for m in layers
    )
    return Classifier(hidden=hidden, out=out)


def calibrate(
    files: Sequence[str | Path], scores: Sequence[str], options: InputOptions, topology: Topology
) -> Calibrated:
    if len(scores) > MOST_SCORES:
        raise PairtonError(f"give {option('score')} at most {MOST_SCORES} times")
    chunks, tag, fields = list[Array](), Tagger(None, None, None), list(scores)
    for path in files:
        with _open(path, options, topology, scores) as ntuple:
            reader, tag = ntuple.reader, ntuple.reader.tagger
            fields = [reader.field_name(reader.jet_column(name, "score")) for name in scores]
            tag_field = reader.field_name(tag.column) if tag.column else "none"
            for chunk in _selected_jets(ntuple, scores, Selection().with_options(options)):
                chunks.append(chunk)
                if sum(chunk.shape[1] for chunk in chunks) >= _MOST_JETS:
                    break
    origins, pt, eta, mass, btag, *values = np.concatenate(chunks, 1)
    origins = origins.astype(np.int64)
    counts = dict(zip(ORIGINS, np.bincount(origins, minlength=len(ORIGINS)).tolist(), strict=True))
    if min(counts.values()) < FEWEST_JETS:
        raise PairtonError(
            f"too few events: {FEWEST_JETS} selected jets of each origin are needed, and there are "
            f"{listing(f'{number} {name}s' for name, number in counts.items())}"
        )

    knots = tuple(_knots(v, name) for v, name in zip(values, scores, strict=True))
    features = np.stack(features_of(pt, eta, mass, btag, values, knots), 1)
    held_out = np.arange(len(origins)) % _HELD_OUT == 0
    tagger = TaggerCalibration(
        scores=tuple(fields),
        knots=knots,
        btag=tag_field,
        btag_min=tag.threshold,
        btag_bit=tag.bit,
        with_scores=_fit(features[~held_out], origins[~held_out]),
        without_scores=_fit(features[~held_out, :KINEMATIC_FEATURES], origins[~held_out]),
        made_from={
            "files": [Path(str(path).partition("?")[0]).name for path in files],
            "jets": counts,
        },
    )
    return Calibrated(tagger, origins[held_out], tagger.ratios_of(features[held_out]))
