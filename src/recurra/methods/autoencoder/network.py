"""The network, its dense and sparse layers, and its cost. Equation numbers are those of Noering et al."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recurra.methods.autoencoder import convolution
from recurra.methods.autoencoder.convolution import SHARPEN_RADIUS, SHARPEN_TAPS
from recurra.methods.autoencoder.options import AutoencoderOptions, NetworkLayout


def encode_one_hot(symbols: Tensor, row_count: int, dtype: torch.dtype) -> Tensor:
    """Return the image (documents, columns, rows) of `symbols` (documents, columns, channels); 0 in gaps."""
    image = torch.zeros((*symbols.shape[:2], row_count), dtype=dtype, device=symbols.device)
    return image.scatter_(2, symbols.clamp(min=0).long(), (symbols >= 0).to(dtype))


def _encode_dense(symbols: Tensor, filters: Tensor, bias: Tensor, limit: float) -> tuple[Tensor, Tensor]:
    """The peaks of each filter in each document, as rows (document, column, filter), and their heights.

    A peak is a sharpened response above `limit` times the filter's highest in that document.
    """
    image = encode_one_hot(symbols, filters.shape[2], filters.dtype)
    activations = functional.conv2d(image.mT[:, None], filters.mT[:, None], bias).relu()
    # Padding would make a step at each end of the document, which outweighs every true peak.
    taps = filters.new_tensor(SHARPEN_TAPS).expand(len(filters), 1, 1, -1)
    sharpened = functional.conv2d(activations, taps, groups=len(filters))[:, :, 0].mT
    above = sharpened > limit * sharpened.amax(1, keepdim=True).relu()
    return above.nonzero() + torch.tensor([0, SHARPEN_RADIUS, 0], device=above.device), sharpened[above]


def _decode_dense(
    peaks: Tensor, heights: Tensor, filters: Tensor, document_count: int, column_count: int
) -> Tensor:
    """(documents, columns, rows) the sum of the filters, each placed at its peaks."""
    latent = heights.new_zeros((document_count, column_count - filters.shape[1] + 1, len(filters)))
    latent = latent.index_put(peaks.unbind(1), heights)
    return functional.conv_transpose2d(latent.mT[:, :, None], filters.mT[:, None])[:, 0].mT


class _SparseEncoder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, symbols: Tensor, filters: Tensor, bias: Tensor, limit: float) -> Any:
        sums = torch.from_numpy(convolution.compute_responses(symbols.numpy(), filters.detach().numpy()))
        activations = sums.add_(bias).relu_().numpy()
        sharpened = convolution.sharpen_responses(activations)
        maxima = np.zeros_like(sharpened[:, 0])
        convolution.update_maxima(sharpened, maxima)
        flat_indices = np.flatnonzero(sharpened > limit * maxima[:, None])
        peaks = np.column_stack(np.unravel_index(flat_indices, sharpened.shape)) + np.array(
            [0, SHARPEN_RADIUS, 0]
        )
        neighborhoods = activations[
            peaks[:, :1], peaks[:, 1:2] + np.arange(-SHARPEN_RADIUS, SHARPEN_RADIUS + 1), peaks[:, 2:]
        ]
        ctx.state = (
            symbols.numpy(),
            peaks,
            (neighborhoods > 0) * np.array(SHARPEN_TAPS, activations.dtype),
            filters.shape,
        )
        return torch.from_numpy(peaks), torch.from_numpy(sharpened.reshape(-1)[flat_indices])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        symbols, peaks, slopes, shape = ctx.state
        taps = slopes * gradients[1].numpy()[:, None]
        filter_gradients = np.zeros(shape, taps.dtype)
        convolution.add_encoder_gradient(symbols, peaks, taps, filter_gradients)
        bias_gradients = np.bincount(peaks[:, 2], taps.sum(1), shape[0]).astype(taps.dtype)
        return None, torch.from_numpy(filter_gradients), torch.from_numpy(bias_gradients), None


class _SparseDecoder(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, peaks: Tensor, heights: Tensor, filters: Tensor, document_count: int, column_count: int
    ) -> Any:
        images = filters.new_zeros((document_count, column_count, filters.shape[2]))
        peak_array, height_array, weights = (
            peaks.numpy(),
            heights.detach().numpy(),
            filters.detach().flatten(1).numpy(),
        )
        convolution.scatter_filters(peak_array, height_array, weights, images.numpy())
        ctx.state = peak_array, height_array, weights
        return images

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        images = gradients[0].contiguous().numpy()
        peaks, heights, filters = ctx.state
        height_gradients, filter_gradients = np.zeros_like(heights), np.zeros_like(filters)
        convolution.add_scatter_gradient(peaks, heights, filters, images, height_gradients, filter_gradients)
        filter_gradients = filter_gradients.reshape(len(filters), -1, images.shape[2])
        return None, torch.from_numpy(height_gradients), torch.from_numpy(filter_gradients), None, None


_EPSILON = 1e-12


class Layers(NamedTuple):
    """An implementation of the encoder and the decoder."""

    encode: Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]]
    decode: Callable[[Tensor, Tensor, Tensor, int, int], Tensor]


DENSE_LAYERS = Layers(_encode_dense, _decode_dense)
"""The paper's `conv2d` on the one-hot image, used on CUDA."""
SPARSE_LAYERS = Layers(_SparseEncoder.apply, _SparseDecoder.apply)
"""The same functions for the CPU: a gather, then computation at the peaks only."""


class Network:
    """Filter banks, one for each length, that jointly reconstruct one image."""

    def __init__(
        self, layout: NetworkLayout, row_count: int, options: AutoencoderOptions, device: torch.device
    ) -> None:
        self.layout, self.options = layout, options
        self.layers = SPARSE_LAYERS if device.type == "cpu" else DENSE_LAYERS
        # All banks lie in one tensor, so that a penalty or a step of Adam is one pass over it.
        shape = (2, layout.filter_count * sum(layout.lengths), row_count)
        self.weights = torch.zeros(shape, dtype=torch.float32, device=device, requires_grad=True)
        """The encoder's, then the decoder's."""
        self.biases = self.weights.new_zeros(
            len(layout.lengths) * layout.filter_count + 1, requires_grad=True
        )
        """One for each encoder filter, then the output's."""

    def split_banks(self, weights: Tensor) -> list[Tensor]:
        """Return views (..., filters, length, rows) of each bank in `weights`, or in one half of it."""
        sizes = [self.layout.filter_count * length for length in self.layout.lengths]
        return [bank.unflatten(-2, (self.layout.filter_count, -1)) for bank in weights.split(sizes, dim=-2)]

    def reconstruct_images(self, symbols: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Encode and decode documents (documents, columns, channels), with dropout.

        Returns the images (documents, columns, rows), and the summed latent peaks of each filter.
        """
        count, rate = self.layout.filter_count, self.options.dropout
        encoders, decoders = map(self.split_banks, self.weights.unbind())
        *biases, output = self.biases.split(count)
        activations = []
        for encoder, decoder, bias in zip(encoders, decoders, biases, strict=True):
            peaks, heights = self.layers.encode(symbols, encoder, bias, self.options.latent_limit)
            # Unlike `index_add_`, this sums in a fixed order on CUDA.
            activations.append(
                heights.new_zeros(count).index_put_((peaks[:, 2],), heights.detach(), accumulate=True)
            )
            dropout_scale = torch.from_numpy((rng.random(len(heights)) >= rate) / (1 - rate)).to(heights)
            output = output + self.layers.decode(peaks, heights * dropout_scale, decoder, *symbols.shape[:2])
        return output.relu(), torch.cat(activations)

    def compute_errors(self, symbols: Tensor, images: Tensor) -> Tensor:
        """Return the mean squared error (documents, columns) of each column; 0 in a gap."""
        expected = encode_one_hot(symbols, images.shape[2], images.dtype)
        return (images - expected).square().mean(2) * (symbols[..., 0] >= 0)

    def compute_penalty(self) -> Tensor:
        """Return the regularisation terms of Eq. 8, computed separately for the encoder and the decoder."""
        options, magnitudes = self.options, self.weights.abs().flatten(1)
        count, totals = magnitudes.shape[1], magnitudes.sum(1)
        cost = totals.sum() * options.l1 / (count if options.dynamic_l1 else 1)
        entropy = options.entropy
        if entropy is None:
            # The gradient per weight grows as the network shrinks, and would zero a small network.
            entropy = 0.0002 * min(len(self.layout.lengths), 5)
        if entropy:
            # Eq. 5 with p = size / total, arranged so that the weights need no division.
            totals = totals + _EPSILON
            entropies = totals.log() - (magnitudes * (magnitudes + _EPSILON).log()).sum(1) / totals
            cost = cost + entropy * entropies.sum()
        if options.total_variation:
            variation = sum(
                _compute_total_variation(bank, options.bins) for bank in self.split_banks(self.weights)
            )
            cost = cost + options.total_variation / count * variation
        return cost


def _compute_total_variation(bank: Tensor, bins: int) -> Tensor:
    """Eq. 7, within each channel's rows."""
    pixels = bank.unflatten(-1, (-1, bins))
    center, above, right = pixels[:, :, :-1, :, :-1], pixels[:, :, :-1, :, 1:], pixels[:, :, 1:, :, :-1]
    return ((above - center).square() + (right - center).square() + _EPSILON).sqrt().sum()
