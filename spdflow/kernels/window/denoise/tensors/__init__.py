"""The default filter for diffusion tensors, in which neighbors differ more by anatomy than by noise.

A voxel's *detail* is its departure from the mean round it. The filter takes four steps, each near the voxel:

1. `noise` measures the noise in the finest wavelet band, and the share of the details that it explains.
2. `wiener` removes that noise from the details, and keeps a diffusivity that stands out, as a small lesion's does.
3. `anisotropy` gives back the anisotropy that averaging took.
4. `flat` averages further where the field is constant up to its noise.

Noise is taken to be even in the affine-invariant metric at the local mean. Only its `correlation` between neighbors
and the anatomy's `smoothness` come from the whole scan, since its grid sets both. A fourth-order tensor is filtered
with the weights that its second-order part gives.
"""

from spdflow.kernels.window.denoise.tensors.denoiser import TensorDenoiser

__all__ = ["TensorDenoiser"]
