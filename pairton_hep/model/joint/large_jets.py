"""Scores of the candidates in which a large-radius jet stands for a resonance.

They are learnt after the rest of the network, and change nothing in events without such a jet.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pairton_hep.model import kinematics
from pairton_hep.model.combinations import Tables, parts
from pairton_hep.model.joint.boosted import BoostedPosterior, Form, forms
from pairton_hep.model.kinematics import log_gev, mass_features
from pairton_hep.model.layers import Embedding, soft_clamp, zeroed
from pairton_hep.model.search import search
from pairton_hep.topology import JETS, Topology

if TYPE_CHECKING:
    from pairton_hep.model.joint.network import Scored

_WIDTH = 48
_LARGE_JET_FEATURES, _OWN_FEATURES, _PAIR_FEATURES = 21, 5, 12
_LARGEST_SCORE = 12.0
_IMPOSSIBLE = -40.0


def _log_odds(probability: Tensor) -> Tensor:
    probability = probability.clamp(1e-5, 0.999)
    return (probability / (1 - probability)).log()


def _mlp(outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), zeroed(nn.Linear(_WIDTH, outputs))
    )


class _Geometry:
    """Large jets [features, large jets, batch] beside the small ones."""

    def __init__(self, scored: Scored, large: Tensor, radius: float) -> None:
        self.tables = tables = scored.posterior.tables
        self.pt, _, _, self.mass, self.groomed, self.tau21, self.tau32 = large
        self.small = scored.inputs[:4, tables.first_jet :]
        self.tags = scored.kinematics.jets[4, tables.first_jet :]
        self.eta = large[1]
        self.best_mass = torch.where(self.groomed < 0, self.mass, self.groomed)
        _, self.d_phi, self.d_r = kinematics.separation(large[:4, :, None], self.small[:, None])
        """[large jets, jets, batch]"""
        self.inside = (self.d_r < radius) & (self.pt[:, None] > 0)
        polar = torch.cat([large[:3], self.best_mass[None]])
        both = torch.stack(kinematics.cartesian(polar))[:, :, None]
        both = both + torch.stack(kinematics.cartesian(self.small))[:, None]
        self.pair_mass2, self.pair_pt2 = kinematics.squares(both)

    def contains(self, kind: str) -> Tensor:
        """[large jets, candidates, batch]: 1 if all of a candidate's jets are inside."""
        membership = self.tables.membership(kind)[:, self.tables.first_jet :]
        return (membership @ self.inside.float() == self.tables.topology.sizes[kind]).float()

    def features(self) -> Tensor:
        inside, pt = self.inside.float(), self.pt.clamp(min=1.0)
        small_pt, tags = inside * self.small[0], inside * self.tags
        outside_pt = (1 - inside) * self.small[0]
        outside_tags = self.tags.sum(0) - tags.sum(1)
        rank = torch.arange(len(pt), device=pt.device)[:, None].expand_as(pt)
        return torch.stack(
            [
                2 * (log_gev(pt**2) - 1.3).clamp(max=2),
                self.eta.abs() - 1,
                2 * log_gev(self.mass**2),
                2 * log_gev(self.best_mass**2).clamp(min=-1.5),
                (self.groomed < 0).float(),
                torch.where(self.tau21 < 0, 0.0, 5 * (self.tau21.clamp(max=1.2) - 0.5)),
                torch.where(self.tau32 < 0, 0.0, 5 * (self.tau32.clamp(max=1.2) - 0.65)),
                (self.tau32 < 0).float(),
                inside.sum(1) - 2,
                (small_pt.amax(1) / pt).clamp(max=1.5) * 4 - 3,
                (small_pt.sum(1) / pt).clamp(max=1.5) * 6 - 5,
                (small_pt * self.d_r).sum(1) / pt * 5 - 1,
                tags.sum(1).clamp(max=3) * 2 - 1,
                (tags * small_pt).sum(1) / pt * 2,
                outside_tags.clamp(max=3) - 1,
                (self.tables.jets - inside.sum(1)).clamp(max=10) / 2 - 2,
                rank - 0.5,
                2 * (outside_pt.sum(1).clamp(min=20) / pt).log().clamp(-2, 2),
                2 * (outside_pt.amax(1).clamp(min=20) / pt).log().clamp(-2, 2) + 1,
                (outside_pt * self.d_phi.cos()).sum(1).div(pt).clamp(-2, 1) * 3 + 2,
                (outside_pt * self.tags).amax(1).div(pt).clamp(max=1.5) * 3 - 0.7,
            ]
        )


class _FormHead(nn.Module):
    """Scores one form: a large jet alone, or a large jet beside each small jet."""

    def __init__(self, form: Form, topology: Topology) -> None:
        super().__init__()
        self.form = form
        self.masses = [topology.resonances[kind].mass for kind in (form.merged, form.kind)]
        self.from_large = nn.Linear(_WIDTH, _WIDTH)
        self.embed = Embedding(_OWN_FEATURES + form.has_jet * _PAIR_FEATURES, _WIDTH, bias=False)
        self.out = _mlp(2)

    def forward(self, event: _Geometry, hidden: Tensor, covered: Tensor, busy: Tensor) -> Tensor:
        """[large jets, 1 or jets, batch].

        `covered` is the probability, without large jets, of the resolved candidates that this one
        would replace. `busy` is the like probability that each small jet belongs to something else.
        """
        merged_mass, mass = self.masses
        own = [
            *mass_features(event.best_mass**2, merged_mass),
            *mass_features(event.mass**2, merged_mass),
        ]
        features = [feature[:, None].clamp(-4, 4) for feature in own] + [_log_odds(covered) / 4 + 1]
        if self.form.has_jet:
            pt, eta, _, jet_mass = event.small
            rescaled = (
                event.pair_mass2
                * (0.96 * merged_mass / event.best_mass.clamp(min=20)[:, None]) ** 2
            )
            features += [
                *mass_features(event.pair_mass2, mass),
                *mass_features(rescaled, mass),
                log_gev(event.pair_pt2) - 1,
                (event.d_r + 0.1).log() * 2 - 1,
                event.d_r.clamp(max=1.3) * 5 - 6,
                1.5 * (log_gev(pt**2) + 0.4),
                eta.abs() - 1,
                (12 * jet_mass / pt.clamp(min=1.0)).clamp(max=6.0) - 1.7,
                2 * event.tags - 0.5,
                3 * (busy - covered) - 1,
            ]
        stacked = torch.stack(torch.broadcast_tensors(*features))
        new, gain = self.out(self.embed(stacked) + self.from_large(hidden)[:, None]).unbind(-1)
        score = soft_clamp(torch.logaddexp(new - 3, _log_odds(covered) + gain), _LARGEST_SCORE)
        allowed = (event.pt[:, None] > 0) & (~event.inside if self.form.has_jet else True)
        return torch.where(allowed, score, _IMPOSSIBLE)


class LargeJetHead(nn.Module):
    def __init__(self, topology: Topology) -> None:
        super().__init__()
        self.topology, self.forms = topology, forms(topology)
        self.embed = nn.Sequential(
            Embedding(_LARGE_JET_FEATURES, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH)
        )
        self.from_others = nn.Linear(_WIDTH, _WIDTH, bias=False)
        self.heads = nn.ModuleDict({form.name: _FormHead(form, topology) for form in self.forms})
        self.replaced = nn.ParameterDict(
            {f.name: nn.Parameter(torch.tensor(-3.0)) for f in self.forms}
        )
        """Added to the score of a resolved candidate that a form could stand for."""
        self.pattern_terms = _mlp(2 * len(topology.patterns))

    def forward(self, scored: Scored, large_jets: Tensor, radius: float) -> BoostedPosterior:
        resolved, tables = scored.posterior, scored.posterior.tables
        event = _Geometry(scored, large_jets, radius)
        hidden = self.embed(event.features())
        each = nn.functional.silu(hidden) * (event.pt > 0)[..., None]
        whole = each.sum(0)
        hidden = hidden + self.from_others(whole - each)
        marginals = resolved.marginals()
        busy = torch.zeros_like(event.tags)
        for kind in set(marginals) & set(self.topology.patterns[0]):
            busy = busy + tables.membership(kind)[:, tables.first_jet :].T @ marginals[kind]

        scores, boosted = dict(resolved.search.scores), {}
        for form in self.forms:
            covered = torch.zeros_like(event.d_r if form.has_jet else event.d_r[:, :1])
            if form.kind in marginals:
                replaces, by_jet = _replaced_candidates(form, event, tables)
                covered = by_jet @ (replaces * marginals[form.kind])
                scores[form.kind] = scores[form.kind] + self.replaced[form.name] * replaces.amax(0)
            boosted[form] = self.heads[form.name](event, hidden, covered, busy)

        for_rest, for_all = soft_clamp(self.pattern_terms(whole), 4.0).T.chunk(2)
        rest = replace(
            resolved, search=search(scores, tables), pattern_terms=resolved.pattern_terms + for_rest
        )
        return BoostedPosterior(rest, boosted, for_all, event.inside)


def _replaced_candidates(form: Form, event: _Geometry, tables: Tables) -> tuple[Tensor, Tensor]:
    """Which resolved candidates each large jet could stand in for, [large jets, candidates, batch].

    Also a matrix [1 or jets, candidates] that sums over those that have the same further jet.
    """
    contained = event.contains(form.merged)
    if not form.has_jet:
        return contained, torch.ones_like(contained[0, :, :1].T)
    names = [name for name, _ in parts(tables.topology, form.kind)]
    index = dict(
        zip(
            ("jet" if n in JETS else "merged" for n in names),
            tables.daughters(form.kind),
            strict=True,
        )
    )
    jet = index["jet"] - tables.first_jet
    outside = ~event.inside[:, jet]
    return contained[:, index["merged"]] * outside, nn.functional.one_hot(
        jet, tables.jets
    ).T.float()
