"""Slow, plain NumPy versions of what spdflow computes, and random matrices to try them on."""

import numpy as np


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def gaussian(rng, shape, is_complex):
    z = rng.normal(size=shape)
    return (z + 1j * rng.normal(size=shape)) / np.sqrt(2) if is_complex else z


def wishart(rng, shape, n, looks, is_complex=False):
    """Sample covariances of white noise."""
    z = gaussian(rng, (*shape, n, looks), is_complex)
    return z @ adjoint(z) / looks


def conditioned(rng, shape, n, condition, is_complex=False):
    """Matrices of one condition number, turned at random."""
    q = np.linalg.qr(gaussian(rng, (*shape, n, n), is_complex))[0]
    powers = rng.uniform(size=(*shape, n))
    powers[..., 0], powers[..., -1] = 0, 1
    a = (q * condition ** powers[..., None, :]) @ adjoint(q)
    return (a + adjoint(a)) / 2


def apply(function, a):
    values, vectors = np.linalg.eigh(a)
    return (vectors * function(values)[..., None, :]) @ adjoint(vectors)


def relative_logs(x, samples):
    """The log-eigenvalues and eigenvectors of samples whitened by x. Factors keep twice the digits of matrices."""
    vectors, roots, _ = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(x), np.linalg.cholesky(samples)))
    return 2 * np.log(roots), vectors


def riemann(a, b):
    wide = np.result_type(a, b, np.float64)
    return np.linalg.norm(relative_logs(np.asarray(a, wide), np.asarray(b, wide))[0], axis=-1)


def bhattacharyya(a, b):
    return np.sqrt(4 * np.log1p(2 * np.sinh(relative_logs(a, b)[0] / 4) ** 2).sum(-1))


def objective(method, x, samples, weights):
    distances = (riemann if method.startswith("riemann") else bhattacharyya)(x, samples)
    return weights @ distances ** (1 if method.endswith("median") else 2) / weights.sum()


def _step(method, x, samples, weights):
    """Gradient descent's step in whitened coordinates: Weiszfeld's for a median, with the rule for a sample hit."""
    logs, vectors = relative_logs(x, samples)
    if method.startswith("riemann"):
        slopes, distances = logs, np.linalg.norm(logs, axis=-1)
        stiffness = np.hypot(1, np.ptp(logs, axis=-1) / 2)
    else:
        slopes, distances, stiffness = 2 * np.tanh(logs / 2), np.sqrt(2) * bhattacharyya(x, samples), 1.0
    pulls, held = (vectors * slopes[:, None, :]) @ adjoint(vectors), 0.0
    if method.endswith("median"):
        on = distances < 1e-9
        held, weights = weights[on].sum(), np.where(on, 0, weights / np.maximum(distances, 1e-9))
    pull = np.tensordot(weights, pulls, 1)
    force = np.linalg.norm(pull)
    return 0 * pull if force <= held else pull * (1 - held / force) / (weights * stiffness).sum()


def average(method, samples, weights=None, start=None, rounds=5000):
    """The Bhattacharyya median has several minima: this finds the one nearest to `start`, by default the medoid."""
    samples = np.asarray(samples, np.result_type(samples, np.float64))
    weights = np.ones(len(samples)) if weights is None else np.asarray(weights, float)
    weights = weights / weights.sum()
    if method == "arithmetic-mean":
        return np.tensordot(weights, samples, 1)
    if method == "logeuclid-mean":
        return apply(np.exp, np.tensordot(weights, apply(np.log, samples), 1))
    if start is None:
        start = min(samples, key=lambda sample: objective(method, sample, samples, weights))
    x = np.asarray(start, samples.dtype)
    for _ in range(rounds):
        step = _step(method, x, samples, weights)
        if np.linalg.norm(step) < 1e-11:
            break
        factor = np.linalg.cholesky(x)
        x = factor @ apply(np.exp, step) @ adjoint(factor)
    return x


def window_of(matrices, index, radii):
    """The matrices in a box round one pixel, cut at the border, and their offsets from it."""
    shape = matrices.shape[:-2]
    box = tuple(slice(max(i - r, 0), min(i + r + 1, s)) for i, r, s in zip(index, radii, shape, strict=True))
    offsets = np.stack(np.mgrid[box], -1).reshape(-1, len(shape)) - np.array(index)
    return matrices[box].reshape(-1, *matrices.shape[-2:]), offsets
