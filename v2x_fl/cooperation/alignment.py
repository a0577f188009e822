"""Correct the senders' poses from the objects that members see in common.

A member's error δ = (x, y, θ) is a shift, and a turn about its own place c. To first order it moves
a point p by J δ, with J = [I | (p − c)⊥], and a heading by θ. The ego, member 0, has none.
"""

import math
from typing import NamedTuple

import numpy as np

from v2x_fl.common.arrays import FloatArray, IntArray, kernel

_GATE = 16.0  # of a squared Mahalanobis distance
_CHANCE_PER_M2 = 0.01  # that an unrelated object of the same bearing stands there
_SIZE_ERROR_M, _SIZE_SPREAD_M = 0.25, 0.7  # between two sightings' lengths, and two objects'
_STEPS = 6


class Sightings(NamedTuple):
    """Every member's boxes in the ego's level frame, by the poses that were reported.

    Attributes:
        boxes: (n, 7), member by member.
        classes: (n,)
        errors_m: (n,) the standard deviation of a centre within its member's frame, on each axis.
        starts: (members + 1,) the first row of each member.
        places_m: (members, 2)
    """

    boxes: FloatArray
    classes: IntArray
    errors_m: FloatArray
    starts: IntArray
    places_m: FloatArray


class Corrections(NamedTuple):
    """Each member's δ, (members, 3), and the covariance that is left, (members, 3, 3)."""

    changes: FloatArray
    covariances: FloatArray


def correct(sightings: Sightings, noise_m: float, noise_rad: float) -> Corrections:
    """The likeliest poses, under Gaussian noise of these standard deviations."""
    prior = np.square([noise_m, noise_m, noise_rad]) + 1e-12
    pairs, tied = _paired(*sightings, prior)
    changes, covariances = _solve(sightings, pairs, prior)
    # A pose is only as sure as the best chain of matches that ties it to the ego.
    covariances += np.where(tied > 0, 1 - tied, 0)[:, None, None] * np.diag(prior)
    return Corrections(changes, covariances)


def uncorrected(sightings: Sightings, noise_m: float, noise_rad: float) -> Corrections:
    """The reported poses, with all their noise."""
    is_sender = np.arange(len(sightings.places_m)) > 0
    prior = np.diag(np.square([noise_m, noise_m, noise_rad]))
    return Corrections(np.zeros((len(is_sender), 3)), is_sender[:, None, None] * prior)


@kernel
def _paired(
    boxes: FloatArray,
    classes: IntArray,
    errors_m: FloatArray,
    starts: IntArray,
    places_m: FloatArray,
    prior: FloatArray,
) -> tuple[IntArray, FloatArray]:
    """Rows i and j of members a and b that are one object, and how surely each member is tied in.

    These kernels use no whole-array expression, each of which would take seconds to compile.
    """
    members, relative = len(places_m), np.empty((3, 3))
    pairs, count = np.empty((len(boxes) * members, 4), np.int64), 0
    sureness = np.zeros((members, members))
    for b in range(1, members):
        for a in range(b):
            # The covariance of b's error less a's, about b's place.
            lever = places_m[a, 1] - places_m[b, 1], places_m[b, 0] - places_m[a, 0], 1.0
            for u in range(3):
                for v in range(3):
                    relative[u, v] = (a > 0) * prior[2] * (lever[u] * lever[v])
                relative[u, u] += prior[u] * (2 if a > 0 and u < 2 else 1)
            found, sure = _match(boxes, classes, errors_m, starts, a, b, places_m[b], relative)
            if sure > 0.5:
                sureness[a, b] = sureness[b, a] = sure
                for row in range(len(found)):
                    pairs[count, 0], pairs[count, 1] = found[row, 0], found[row, 1]
                    pairs[count, 2], pairs[count, 3] = a, b
                    count += 1
    tied = np.zeros(members)
    tied[0] = 1
    for _ in range(members):
        for a in range(members):
            for b in range(members):
                tied[b] = max(tied[b], tied[a] * sureness[a, b])
    return pairs[:count], tied


@kernel
def _match(
    boxes: FloatArray,
    classes: IntArray,
    errors_m: FloatArray,
    starts: IntArray,
    a: int,
    b: int,
    place_m: FloatArray,
    prior: FloatArray,
) -> tuple[IntArray, float]:
    """The rows of a and of b that are likeliest to be the same objects, and how likely that is.

    Each possible pair seeds a hypothesis. That takes the pair which adds the most evidence, again
    and again, as a Kalman filter on δ narrows where the others can be.
    """
    most = (starts[a + 1] - starts[a]) * (starts[b + 1] - starts[b])
    rows, terms, count = np.empty((most, 2), np.int64), np.empty((most, 7)), 0
    change, covariance = np.zeros(3), np.empty((3, 3))
    for i in range(starts[a], starts[a + 1]):
        for j in range(starts[b], starts[b + 1]):
            term = terms[count]
            term[0], term[1] = boxes[i, 0] - boxes[j, 0], boxes[i, 1] - boxes[j, 1]
            term[3], term[4] = place_m[1] - boxes[j, 1], boxes[j, 0] - place_m[0]
            term[5] = errors_m[i] ** 2 + errors_m[j] ** 2
            if classes[i] != classes[j] or _distance(term, change, prior)[0] > _GATE:
                continue
            term[2] = between_axes(boxes[i, 6] - boxes[j, 6])
            if term[2] ** 2 < _GATE * (prior[2, 2] + _turn_variance(term[5])):
                size = (boxes[i, 3] - boxes[j, 3]) ** 2 / 2
                alike = _SIZE_SPREAD_M / _SIZE_ERROR_M * math.exp(-size / _SIZE_ERROR_M**2)
                term[6] = math.log(0.8 * alike * math.exp(size / _SIZE_SPREAD_M**2) + 0.2)
                rows[count, 0], rows[count, 1] = i, j
                count += 1
    best, taken = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    is_tried, is_open = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    best_evidence, total = -np.inf, 0.0  # logarithms; the total begins with "nothing in common"
    for seed in range(count):
        if is_tried[seed]:
            continue
        change[:], taken[:], is_open[:] = 0.0, False, True
        for k in range(9):
            covariance[k // 3, k % 3] = prior[k // 3, k % 3]
        chosen, evidence = seed, _evidence(terms[seed], change, covariance)
        while chosen >= 0:
            taken[chosen] = True
            _update(terms[chosen], change, covariance)
            i, j, chosen, gain = rows[chosen, 0], rows[chosen, 1], -1, 0.0
            for other in range(count):
                if is_open[other]:
                    is_open[other] = rows[other, 0] != i and rows[other, 1] != j
                if is_open[other]:
                    own = _evidence(terms[other], change, covariance)
                    is_open[other] = own > -_GATE
                    if own > gain:
                        chosen, gain = other, own
            evidence += gain
        newness = 0  # one that mostly repeats an earlier hypothesis is no rival to it
        for k in range(count):
            newness += taken[k] * (-1 if is_tried[k] else 1)
            is_tried[k] |= taken[k]
        if newness > 0 or evidence > best_evidence:
            total = max(total, evidence) + math.log1p(math.exp(-abs(total - evidence)))
        if evidence > best_evidence:
            best, taken, best_evidence = taken, best, evidence
    kept = 0
    for k in range(count):
        rows[kept, 0], rows[kept, 1] = rows[k, 0], rows[k, 1]
        kept += best[k]
    return rows[:kept], math.exp(best_evidence - total)


@kernel
def between_axes(turn_rad: float) -> float:
    """A box that faces backwards lies the same way."""
    return (turn_rad + math.pi / 2) % math.pi - math.pi / 2


@kernel
def _turn_variance(variance_m2: float) -> float:
    """A heading is about as wrong as the ends of a car are, over its length."""
    return variance_m2 / 4.0**2


@kernel
def _distance(term: FloatArray, change: FloatArray, p: FloatArray) -> tuple[float, float]:
    """rᵀS⁻¹r and det S, for the miss r of two centres, whose covariance is S = J P Jᵀ + σ² I."""
    u, v = term[3], term[4]
    x, y = term[0] - change[0] - u * change[2], term[1] - change[1] - v * change[2]
    xx = p[0, 0] + 2 * u * p[0, 2] + u * u * p[2, 2] + term[5]
    yy = p[1, 1] + 2 * v * p[1, 2] + v * v * p[2, 2] + term[5]
    xy = p[0, 1] + v * p[0, 2] + u * p[1, 2] + u * v * p[2, 2]
    determinant = xx * yy - xy * xy
    return (yy * x * x - 2 * xy * x * y + xx * y * y) / determinant, determinant


@kernel
def _evidence(term: FloatArray, change: FloatArray, covariance: FloatArray) -> float:
    """The log of how much likelier two boxes are as one object than as two."""
    distance, determinant = _distance(term, change, covariance)
    distance += (term[2] - change[2]) ** 2 / (covariance[2, 2] + _turn_variance(term[5]))
    return term[6] - distance / 2 - math.log(2 * math.pi * determinant**0.5 * _CHANCE_PER_M2)


@kernel
def _update(term: FloatArray, change: FloatArray, p: FloatArray) -> None:
    """Kalman's step for x, for y and for the heading, in place."""
    for axis in range(3):
        lever = term[3 + axis] if axis < 2 else 0.0
        noise = term[5] if axis < 2 else _turn_variance(term[5])
        ph = (
            p[0, axis] + lever * p[0, 2],
            p[1, axis] + lever * p[1, 2],
            p[2, axis] + lever * p[2, 2],
        )
        spread = ph[axis] + lever * ph[2] + noise
        miss = term[axis] - change[axis] - lever * change[2]
        for row in range(3):
            change[row] += ph[row] * miss / spread
            for column in range(3):
                p[row, column] -= ph[row] * ph[column] / spread


def _solve(sightings: Sightings, pairs: IntArray, prior: FloatArray) -> Corrections:
    """Gauss-Newton on all poses at once. After its first step, far pairs count less (Cauchy)."""
    boxes, _, errors_m, _, places_m = sightings
    members, partners = len(places_m), 1 + np.bincount(pairs[:, :2].flat, minlength=len(boxes))
    changes, precisions = np.zeros((members, 3)), np.tile(1 / prior, members)
    precisions[:3] = 1e12  # the ego's own pose is exact
    for step in range(_STEPS):
        normal, gradient = np.diag(precisions), -changes.ravel() * precisions
        _add_pairs(normal, gradient, boxes, errors_m, places_m, pairs, partners, changes, step > 0)
        changes += np.linalg.solve(normal, gradient).reshape(members, 3)
    each = np.arange(members)
    covariances = np.linalg.inv(normal).reshape(members, 3, members, 3)[each, :, each]
    changes[0] = covariances[0] = 0
    return Corrections(changes, covariances)


@kernel
def _add_pairs(
    normal: FloatArray,
    gradient: FloatArray,
    boxes: FloatArray,
    errors_m: FloatArray,
    places_m: FloatArray,
    pairs: IntArray,
    partners: IntArray,
    changes: FloatArray,
    is_robust: bool,
) -> None:
    """Each pair's terms of the normal equations, at these changes."""
    columns, slopes = np.empty(4, np.int64), np.empty(4)
    arms, miss = np.empty((2, 2)), np.empty(3)
    for pair in pairs:
        i, j, a, b = pair[0], pair[1], pair[2], pair[3]
        for side in range(2):
            row, m = pair[side], pair[2 + side]
            x, y = boxes[row, 0] - places_m[m, 0], boxes[row, 1] - places_m[m, 1]
            cos, sin = math.cos(changes[m, 2]), math.sin(changes[m, 2])
            arms[side, 0], arms[side, 1] = cos * x - sin * y, sin * x + cos * y
        for axis in range(2):
            shift = places_m[a, axis] + changes[a, axis] - places_m[b, axis] - changes[b, axis]
            miss[axis] = shift + arms[0, axis] - arms[1, axis]
        miss[2] = between_axes(boxes[i, 6] + changes[a, 2] - boxes[j, 6] - changes[b, 2])
        variance = errors_m[i] ** 2 + errors_m[j] ** 2
        # An object with n sightings makes n(n − 1)/2 pairs, and is worth n − 1.
        weight = 2 / max(partners[i], partners[j])
        if is_robust:
            weight /= 1 + (miss[0] ** 2 + miss[1] ** 2) / variance / 4
        for axis in range(3):
            own = weight / (variance if axis < 2 else _turn_variance(variance))
            for side in range(2):
                sign, m = 2.0 * side - 1, pair[2 + side]
                lever = (2 * axis - 1) * arms[side, 1 - axis] if axis < 2 else 0.0
                columns[2 * side], slopes[2 * side] = 3 * m + axis, sign
                columns[2 * side + 1], slopes[2 * side + 1] = 3 * m + 2, sign * lever
            for u in range(4):
                gradient[columns[u]] += own * slopes[u] * miss[axis]
                for v in range(4):
                    normal[columns[u], columns[v]] += own * slopes[u] * slopes[v]
