"""The joint method's training objectives, to which partly matched events contribute too."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from pairton_hep.model.assignments import Truth
from pairton_hep.model.joint.boosted import BoostedPosterior, Form
from pairton_hep.model.joint.posterior import Posterior


def enriched(posterior: Posterior, enrichment: Tensor) -> Posterior:
    """The posterior in a sample from which a share of the partly matched events was dropped.

    `enrichment` is the log of the factor by which that raises the odds of a fully matched event.
    With it added in the loss, the model itself learns the odds of the sample before thinning.
    """
    terms = posterior.pattern_terms
    return replace(posterior, pattern_terms=torch.cat([terms[:1] + enrichment, terms[1:]]))


def _true_scores(posterior: Posterior, truth: Truth) -> tuple[Tensor, Tensor]:
    """[batch]: the score of the true assignment, before and after reranking."""
    tables = posterior.tables
    score = posterior.pattern_terms.gather(0, truth.pattern[None])[0]
    for position, candidate in truth.candidates.items():
        scores = posterior.search.scores[tables.topology.nodes[position].kind]
        score = score + scores.gather(0, candidate[None])[0] * truth.outermost[position]
    if posterior.corrections is None:
        return score, score
    correction = posterior.correction(truth.assignment(tables)[:, None]) * (truth.pattern == 0)
    return score, score + correction[0]


def negative_log_likelihoods(posterior: Posterior, truth: Truth) -> tuple[Tensor, Tensor]:
    """Minus the log probability of the true assignment, [batch], before and after reranking."""
    before, after = _true_scores(posterior, truth)
    return posterior.first_total.log() - before, posterior.total.log() - after


def distillation_losses(student: Posterior, teacher: Posterior) -> tuple[Tensor, Tensor]:
    """The same two, averaged over all assignments with the teacher's probabilities.

    A score is a sum over candidates, so its average needs only the teacher's marginals.
    """
    with torch.no_grad():
        patterns = teacher.pattern_weights() / teacher.total
        candidates = {k: w / teacher.total for k, w in teacher.outermost_weights().items()}
    score = (patterns * student.pattern_terms).sum(0)
    for kind in student.tables.kinds:
        score = score + (candidates[kind] * student.search.scores[kind]).sum(0)
    corrected = score
    if student.shortlist is not None and student.corrections is not None:
        corrected = score + (teacher.probability(student.shortlist) * student.corrections).sum(0)
    return student.first_total.log() - score, student.total.log() - corrected


def boosted_loss(
    posterior: BoostedPosterior, resolved: Truth, boosted: dict[Form, Tensor], pattern: Tensor
) -> Tensor:
    """[batch]: minus the log probability of a truth that may have boosted candidates.

    `boosted` is 1 for the true ones, and `pattern` is that of the whole truth.
    """
    score = _true_scores(posterior.resolved, resolved)[1]
    for form, true in boosted.items():
        score = score + (posterior.scores[form] * true).sum((0, 1))
    term = posterior.pattern_terms.gather(0, pattern[None])[0]
    return posterior.pattern_weights().sum(0).log() - score - term * (pattern != resolved.pattern)
