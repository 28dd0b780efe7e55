"""Train the joint model: first on resolved jets, then its head for large-radius jets."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pairton_hep.inputs.events import Array
from pairton_hep.model.assignments import Truth, pattern_of, slot_table, upload
from pairton_hep.model.joint import loss
from pairton_hep.model.joint.boosted import BoostedPosterior, Form
from pairton_hep.model.joint.network import JointNetwork, Scored
from pairton_hep.training import teacher
from pairton_hep.training.batches import Batch
from pairton_hep.training.objectives import Objective
from pairton_hep.training.plan import Plan

_PRUNING_WEIGHT = 0.05
_WITHOUT_SUBSTRUCTURE = 0.12  # the share of events that lack each, as some files do


def _truth(scored: Scored, batch: Batch) -> Truth:
    return Truth.of(scored.to_kept(batch.slots), scored.posterior.tables)


def _best_jets(scored: Scored) -> Tensor | None:
    if scored.posterior.shortlist is None:
        return None
    return scored.to_selected(slot_table(scored.posterior.best()[0], scored.posterior.tables))


class JointObjective(Objective):
    """The likelihood of the true assignment, be it complete or not; or of a teacher's."""

    matched_share = 0.5
    # Muon's steps keep the probabilities a few percent too high, however small its rate. So the
    # last 10% of a run updates only the biases, which improves calibration.
    bias_only_share = 0.1
    network: JointNetwork

    def __init__(self, network: JointNetwork, plan: Plan, device: torch.device) -> None:
        super().__init__(network, plan, device)
        if network.large_jet_head:
            network.large_jet_head.requires_grad_(False)

    def forward(self, batch: Batch) -> Tensor:
        inputs, enrichment = (
            upload(batch.inputs, self.device),
            upload(batch.enrichment, self.device),
        )
        jets = self.network.tables_for(inputs).jets
        taught = self.teachers and all(
            n.searched(jets) == jets for n in (self.network, *self.teachers)
        )
        inputs = teacher.jittered(inputs) if taught else inputs
        scored = self.network.score(inputs, self.plan.precision)
        posterior = loss.enriched(scored.posterior, enrichment)
        truth_share, total = self.plan.truth_share if taught else 1.0, inputs.new_zeros(())
        if truth_share > 0:
            before, after = loss.negative_log_likelihoods(posterior, _truth(scored, batch))
            total = total + truth_share * (before + after).sum() / 2
        if truth_share < 1:
            with torch.no_grad():
                target = loss.enriched(self.teachers[0].score(inputs).posterior, enrichment)
            before, after = loss.distillation_losses(posterior, target)
            total = total + (1 - truth_share) * (before + after).sum() / 2
        if scored.jet_logits is not None:
            from_decay = upload((batch.labels > 0).astype(np.float32), self.device)
            ranking = binary_cross_entropy_with_logits(
                scored.jet_logits, from_decay, reduction="sum"
            )
            total = total + _PRUNING_WEIGHT * ranking
        return total

    def validate(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        scored = self.network.score(upload(batch.inputs, self.device))
        losses = loss.negative_log_likelihoods(scored.posterior, _truth(scored, batch))
        return losses[1], _best_jets(scored)


class LargeJetObjective(Objective):
    """The same likelihood in events with large jets. Only the head that scores those is trained."""

    matched_share = None
    bias_only_share = 0.1
    network: JointNetwork

    def __init__(self, network: JointNetwork, plan: Plan, device: torch.device) -> None:
        super().__init__(network, plan, device)
        assert network.large_jet_head is not None
        network.requires_grad_(False)
        self.head = network.large_jet_head.requires_grad_(True)

    def _losses(self, batch: Batch, large_jets: Tensor) -> tuple[Tensor, Scored]:
        assert batch.large_labels is not None
        scored = self.network.eval().score(upload(batch.inputs, self.device))
        posterior = self.head(scored, large_jets, self.plan.inputs.fatjet_radius)
        truth = _boosted_truth(posterior, scored.to_kept(batch.slots), batch.large_labels)
        return loss.boosted_loss(posterior, *truth), scored

    def forward(self, batch: Batch) -> Tensor:
        assert batch.large_inputs is not None
        large = upload(batch.large_inputs, self.device)
        no_mass, no_taus = torch.rand(2, len(batch), device=self.device) < _WITHOUT_SUBSTRUCTURE
        hidden = [large[4:5].masked_fill(no_mass, -1), large[5:].masked_fill(no_taus, -1)]
        return self._losses(batch, torch.cat([large[:4], *hidden]))[0].sum()

    def validate(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        assert batch.large_inputs is not None
        losses, scored = self._losses(batch, upload(batch.large_inputs, self.device))
        return losses, _best_jets(scored)


def _boosted_truth(
    posterior: BoostedPosterior, slots: Array, labels: Array
) -> tuple[Truth, dict[Form, Tensor], Tensor]:
    """The arguments of `boosted_loss`, from the jets by slot and the large jets' labels.

    A resonance counts as merged whenever a large jet holds all its quarks, even if it is resolved
    too. The small jets inside that jet are then used by nothing else.
    """
    tables, topology = posterior.tables, posterior.tables.topology
    inside, events = posterior.inside.cpu().numpy(), np.arange(slots.shape[1])
    slots, labels = slots.copy(), labels.copy()
    covered = np.zeros_like(inside[0])
    for rank, label in enumerate(labels):
        for position, node in topology.with_jets.items():
            family = [
                i + 1 for i, n in topology.with_jets.items() if set(n.slots) & set(node.slots)
            ]
            label[(label == position + 1) & np.isin(labels[:rank], family).any(0)] = 0
        label[(inside[rank] & covered).any(0)] = 0
        covered |= inside[rank] & (label > 0)
    slots[covered[slots, events]] = -1

    true = {form: np.zeros(scores.shape, np.float32) for form, scores in posterior.scores.items()}
    outermost = {position: np.zeros(len(events), bool) for position in topology.with_jets}
    for position, node in topology.with_jets.items():
        large, rows = np.nonzero(labels == position + 1)
        if not len(rows):
            continue
        slots[np.ix_(np.array(node.slots), rows)] = -1
        jet = np.full(len(rows), -1)
        if node.parent is not None:
            parent = topology.nodes[node.parent]
            (own,) = set(parent.slots) - set(node.slots)
            jet, slots[own, rows] = slots[own, rows], -1
            true[Form(parent.kind, node.kind)][large[jet >= 0], jet[jet >= 0], rows[jet >= 0]] = 1
            outermost[node.parent][rows[jet >= 0]] = True
        true[Form(node.kind, node.kind)][large[jet < 0], 0, rows[jet < 0]] = 1
        outermost[position][rows[jet < 0]] = True

    resolved = Truth.of(slots, tables)
    whole = {i: found | resolved.outermost[i].cpu().numpy() for i, found in outermost.items()}
    boosted = {form: upload(values, tables.device) for form, values in true.items()}
    return resolved, boosted, upload(pattern_of(whole, topology), tables.device)
