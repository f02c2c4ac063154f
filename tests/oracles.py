"""Slow, obvious float64 versions of the mathematics, which share no code with the package."""

import numpy as np


def distances(a, b, norm="max", weights=1.0, exponent=1.0):
    offsets = np.abs(np.asarray(a, float)[:, None] - np.asarray(b, float)) * weights
    return np.linalg.norm(offsets, np.inf if norm == "max" else norm, axis=-1) ** exponent


def lacki(xs, ys, queries, allowance, *, floor=0.0, measure=distances, **options):
    """The constant of each output, and the lower and upper bounds at each query."""
    ys, between = np.asarray(ys, float), measure(xs, xs, **options)[..., None]
    rises = np.abs(ys[:, None] - ys) - allowance
    slopes = np.divide(rises, between, out=np.zeros_like(rises), where=between > 0)
    constant = np.maximum(slopes.max((0, 1)), floor)
    reach = constant * measure(queries, xs, **options)[..., None]
    return constant, (ys - reach).max(1) - allowance / 2, (ys + reach).min(1) + allowance / 2


def sparse_gp(xs, ys, queries, length, noise, budget, tolerance, drop):
    """Csató and Opper's recursion for α, C and Q, which is accurate over a short run."""

    def kernel(a, b):
        return np.exp(-(distances(a, b, 2) ** 2) / (2 * length**2))

    points, alpha, c, q = xs[:0], np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0))
    for x, y in zip(xs, ys, strict=True):
        k = kernel(points, x[None])[:, 0]
        variance, blend = noise**2 + 1 + k @ c @ k, q @ k
        surprise, novelty, s = (y - alpha @ k) / variance, 1 - k @ blend, c @ k + blend
        if novelty > tolerance:
            s, edge = np.append(c @ k, 1), np.append(blend, -1)
            points, alpha, c = np.vstack([points, x]), np.append(alpha, 0), np.pad(c, (0, 1))
            q = np.pad(q, (0, 1)) + np.outer(edge, edge) / novelty
        alpha, c = alpha + surprise * s, c - np.outer(s, s) / variance
        if len(points) > budget:
            i = 0 if drop == "oldest" else np.argmin(alpha**2 / np.diag(q))
            keep, ratio = np.arange(len(points)) != i, q[i] / q[i, i]
            c = c + c[i, i] * np.outer(ratio, ratio) - np.outer(ratio, c[i]) - np.outer(c[i], ratio)
            alpha, q = (alpha - alpha[i] * ratio)[keep], q - np.outer(ratio, q[i])
            points, c, q = points[keep], c[keep][:, keep], q[keep][:, keep]
    k = kernel(queries, points)
    return k @ alpha, np.sqrt(1 + np.einsum("ij,jk,ik->i", k, c, k))
