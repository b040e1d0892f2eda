"""Assign pictures to classes so that the classes are equally large and the total cost is least."""

import numpy as np
from scipy.optimize import linprog, minimize
from scipy.sparse import eye_array, kron, vstack
from scipy.special import softmax

from facetell.engine.classifier import ClassAnswer

_UNDECIDED = 500  # kinds of picture that the exact solver is first given


def balance(answers: list[ClassAnswer]) -> list[ClassAnswer]:
    chosen = even_assignment(-np.log([list(answer.probabilities.values()) for answer in answers])).tolist()
    return [each.about(index=index) for each, index in zip(answers, chosen, strict=True)]


def even_assignment(costs: np.ndarray) -> np.ndarray:
    """A class for each row of (pictures, classes), such that no class has two pictures more than another.

    With the right price added to each class, every picture takes its cheapest. Rough prices settle all but the close
    cases, and a linear programme settles those. Its own prices then show whether the whole is the best there is.
    """
    pictures, classes = costs.shape
    kinds, kind_of, counts = np.unique(
        costs, axis=0, return_inverse=True, return_counts=True
    )  # fallbacks are all alike
    priced = kinds + _rough_prices(kinds, counts)
    cheapest, closest_first = priced.argmin(axis=1), np.diff(np.sort(priced, axis=1)[:, :2])[:, 0].argsort()
    size = _UNDECIDED
    while True:
        undecided, settled = closest_first[:size], closest_first[size:]
        shares = np.zeros(kinds.shape, int)
        shares[settled, cheapest[settled]] = counts[settled]
        by_class = kron(np.ones((1, len(undecided))), eye_array(classes))
        # A transport problem, whose corners are whole numbers. As an assignment it would take pictures² of memory.
        solution = linprog(
            kinds[undecided].ravel(),
            A_ub=vstack([by_class, -by_class]),
            b_ub=np.r_[-(-pictures // classes) - shares.sum(axis=0), shares.sum(axis=0) - pictures // classes],
            A_eq=kron(eye_array(len(undecided)), np.ones((1, classes))),
            b_eq=counts[undecided],
            method="highs-ipm",
        )
        if solution.success:
            exact = kinds[settled] + np.diff(solution.ineqlin.marginals.reshape(2, classes), axis=0)
            if (exact[np.arange(len(settled)), cheapest[settled]] <= exact.min(axis=1) + 1e-6).all():
                break
        size *= 2
    shares[undecided] = solution.x.reshape(-1, classes).round()
    chosen = np.empty(pictures, int)
    chosen[kind_of.ravel().argsort(kind="stable")] = np.tile(np.arange(classes), len(kinds)).repeat(shares.ravel())
    return chosen


def _rough_prices(costs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those at which the classes are even when each picture's choice is softened, less and less."""
    weights, prices = counts / counts.sum(), np.zeros(costs.shape[1])

    def dual(prices: np.ndarray, softness: float) -> tuple[float, np.ndarray]:
        shares = softmax(-(costs + prices) / softness, axis=1)
        soft_least = (costs + prices).min(axis=1) + softness * np.log(shares.max(axis=1))
        return prices.mean() - weights @ soft_least, 1 / len(prices) - weights @ shares

    for softness in (0.3, 0.01):
        prices = minimize(dual, prices, softness, "L-BFGS-B", jac=True, options={"maxiter": 30}).x
    return prices
