"""What `wide.py` holds each result against before it times it: pyRiemann, or the formula in plain NumPy."""

import numpy as np
from pyriemann.geometry.distance import distance_logdet, distance_riemann
from pyriemann.geometry.mean import mean_euclid, mean_logdet, mean_logeuclid, mean_riemann

import spdflow as spd

MEANS = {
    "bhattacharyya-mean": lambda x, w=None: mean_logdet(x, sample_weight=w, tol=1e-10, maxiter=2000),
    "riemann-mean": lambda x, w=None: mean_riemann(x, sample_weight=w, tol=1e-10, maxiter=2000),
    "logeuclid-mean": lambda x, w=None: mean_logeuclid(x, sample_weight=w),
    "arithmetic-mean": lambda x, w=None: mean_euclid(x, sample_weight=w),
}


def matrices_of(field):
    values = spd.to_matrices(field).values
    return values.astype(np.result_type(values, float))


def is_definite(matrices):
    values = np.linalg.eigvalsh(matrices)
    return values[..., 0] > 1e-4 * values[..., -1]


def close(found, expected, tolerance=1e-4):
    assert np.abs(np.asarray(found) - expected).max() <= tolerance * np.abs(expected).max()


def same_shape(a, b):
    """To a factor, since a radar's filter keeps the power."""
    assert distance_riemann(a / a.trace().real, b / b.trace().real) < 1e-4


def is_median(x, samples):
    """There is no peer, so no small move may lower the mean distance."""
    rng, root = np.random.default_rng(0), np.linalg.cholesky(x)
    moves = [root @ (np.eye(len(x)) + 1e-3 * rng.normal(size=x.shape)) for _ in range(20)]
    least, *others = (distance_logdet(samples, y).mean() for y in (x, *(m @ m.conj().T for m in moves)))
    assert least < min(others)


def smoothed(field, method="bhattacharyya-mean", window=None, sigma=None):
    """At one pixel."""

    def check(result):
        reach, samples = window // 2 if window else 4 * sigma, matrices_of(field)
        middle = tuple(n // 2 + 5 for n in field.shape[:-1])
        around = samples[tuple(slice(i - reach, i + reach + 1) for i in middle)]
        squares = sum((index - reach) ** 2 for index in np.indices(around.shape[:-2])).ravel()
        weights = np.exp(-0.5 * squares / sigma**2) if sigma else np.ones(squares.size)
        around, found = around.reshape(-1, *samples.shape[-2:]), matrices_of(result)[middle]
        usable = is_definite(around) | (method == "arithmetic-mean")
        if method in MEANS:
            return same_shape(found, MEANS[method](around[usable], weights[usable]))
        plain = spd.smooth(field, method, window=window, keep_power=False)
        same_shape(found, own := matrices_of(plain)[middle])
        return is_median(own, around[usable])

    return check


def denoised(field):
    """`denoising.py` scores it. Here it must only be smoother, and as bright."""

    def check(result):
        before, after = (np.einsum("...ii", matrices_of(each)).real for each in (field, result))
        assert np.median(np.abs(np.diff(after))) < np.median(np.abs(np.diff(before)))
        close(after.mean(), before.mean(), 0.05)

    return check


def features(field):
    def check(result):
        values = np.linalg.eigvalsh(matrices_of(field))
        usable = values[..., 0] > 1e-3 * values[..., -1]
        shares = values[usable] / values[usable].sum(axis=1, keepdims=True)
        if "fa" in result:
            close(result["fa"].values[usable], np.sqrt(4.5 * shares.var(axis=1) / (shares**2).sum(axis=1)))
        else:
            close(result["entropy"].values[usable], -(shares * np.log(shares)).sum(axis=1) / np.log(3))

    return check


def nearest_centers(field, context):
    def check(result):
        pixels, labels = matrices_of(field)[::9, ::9], result["labels"].values[::9, ::9]
        pixels, labels = pixels[is_definite(pixels)], labels[is_definite(pixels)]
        nearest = np.argmin([distance_logdet(pixels, center) for center in result["centers"].values], axis=0)
        assert np.mean(result["class"].values[nearest] == labels) > (0.2 if context else 0.999)  # Context moves many.

    return check


def likeliest_gaussians(rows):
    def check(result):
        costs = [
            squared_lengths(rows[::97], mean, covariance) + np.linalg.slogdet(covariance)[1]
            for mean, covariance in zip(result["centers"].values, result["covariance"].values, strict=True)
        ]
        assert np.array_equal(result["class"].values[np.argmin(costs, axis=0)], result["labels"].values.ravel()[::97])

    return check


def squared_lengths(rows, mean, covariance):
    return np.einsum("kp,pk->k", rows - mean, np.linalg.solve(covariance, (rows - mean).T))


def windowed_covariance(channels, estimator):
    def check(result):
        k, found = channels.values[97:104, 97:104].reshape(-1, 3) * [1, np.sqrt(2), 1], matrices_of(result)[100, 100]
        weights = 3 / np.einsum("ki,ik->k", k.conj(), np.linalg.solve(found, k.T)).real if estimator == "tyler" else 1
        close(found, (k.T * weights) @ k.conj() / len(k))

    return check


def weighted_fit(signals, b, g):
    """One least-squares fit of the logarithms, weighted with the squared signals."""
    rows, columns = np.triu_indices(3)
    design = np.column_stack([-b[:, None] * g[:, rows] * g[:, columns] * (2 - (rows == columns)), np.ones(len(b))])
    signals = np.maximum(signals.reshape(-1, len(b)).astype(float), 1)
    normal = (signals**2 @ (design[:, :, None] * design[:, None]).reshape(len(b), -1)).reshape(-1, 7, 7)
    return np.linalg.solve(normal, ((signals**2 * np.log(signals)) @ design)[..., None])[:, :6, 0]
