"""A logistic model of staying in the study from one planned visit to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from formulaic.parser.types import Term
from scipy.special import expit, log_expit

from skjm._data.cohort import Cohort
from skjm._engine.block import Evaluation
from skjm._engine.optimise import Point, maximise
from skjm._model.formula import INTERCEPT, Design
from skjm._model.layout import dependent_columns, triangle, whitener
from skjm._model.schedule import LOST, MISSED, NOT_DUE, OBSERVED, Occasions, Plan
from skjm._typing import Bools, Floats, Ints


class Decisions(NamedTuple):
    """The visits after which a subject could have left, sorted by subject and time."""

    subject: Ints
    visit: Ints
    occasion: Ints  # the next planned visit
    stays: Bools
    design: Floats  # with orthonormal columns


def decisions(
    cohort: Cohort, plan: Plan, occasions: Occasions, terms: Sequence[Term], *, gaps: bool
) -> Decisions:
    """Return each attended visit whose successor was due; with ``gaps``, even if it was missed.

    The design has an intercept for each planned visit, and the ``terms`` at the attended one.
    A planned visit before which nobody leaves, or everybody, has nothing to estimate.
    """
    status = occasions.status
    following = np.flatnonzero((plan.number > 0) & (np.roll(status, 1) == OBSERVED))
    following = following[~np.isin(status[following], [NOT_DUE] if gaps else [NOT_DUE, MISSED])]
    number, stays = plan.number[following], status[following] != LOST
    contested = np.intersect1d(number[stays], number[~stays])
    if not len(contested):
        raise ValueError(
            "There is no planned visit before which some subjects drop out and others stay, so "
            "there is no dropout to model. Check the schedule, or analyse the data as they are."
        )
    following = following[np.isin(number, contested)]
    places = cohort.at_visits(occasions.last[following - 1])
    covariates = Design.learn(list(dict.fromkeys([INTERCEPT, *terms])), places)[1]
    design = np.hstack([plan.number[following, None] == contested, covariates[:, 1:]])
    while dependent := dependent_columns(upper := triangle(design)):
        design = np.delete(design, dependent[-1], axis=1)  # only the span matters
    design = design @ whitener(upper, [], "the dropout model")
    assert places.visit is not None
    return Decisions(places.subject, places.visit, following, status[following] != LOST, design)


def logistic(design: Floats, stays: Bools, weights: Floats, alpha: Floats) -> Evaluation:
    """Return the log-likelihood of a logistic regression, with each row's score."""
    eta = design @ alpha
    each, probability = log_expit(np.where(stays, eta, -eta)), expit(eta)
    scores = design * (stays - probability)[:, None]
    hessian = -(design.T * (weights * probability * (1 - probability))) @ design
    return Evaluation(float(weights @ each), weights @ scores, hessian, each, scores)


def fit_staying(made: Decisions, weights: Floats) -> tuple[Floats, Evaluation]:
    """Return the coefficients of the model under MAR, and its likelihood there."""

    def objective(alpha: Floats) -> Evaluation:
        return logistic(made.design, made.stays, weights[made.subject], alpha)

    start = np.zeros(made.design.shape[1])
    point, _ = maximise(objective, Point(start, objective(start), np.eye(len(start))), 1e-10)
    evaluation = objective(point.summit)
    # A group in which nobody leaves is harmless, but nobody stands in for one in which all do.
    if (evaluation.by_subject[~made.stays] > -1e-6).any():
        raise ValueError(
            "The dropout model predicts with certainty that some subjects leave, so no one who "
            "stays can stand in for them. Use fewer terms in dropout=, or a mixed model."
        )
    return point.summit, evaluation


def inverse_probabilities(made: Decisions, cohort: Cohort, visits: Ints) -> tuple[Floats, Floats]:
    """Return one over the probability of staying until some visits, and each subject's score."""
    alpha, evaluation = fit_staying(made, cohort.weights)
    table = cohort.visits
    surprise = np.zeros(len(table.times) + 1)
    surprise[made.visit + 1] = -log_expit(made.design @ alpha)
    total = np.cumsum(surprise)
    scores = np.zeros((len(cohort), len(alpha)))
    np.add.at(scores, made.subject, np.asarray(evaluation.scores))
    return np.exp(total[visits] - total[table.offsets[table.subject[visits]]]), scores
