"""The network against `conv2d`, and against plain transcriptions of the paper's equations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra.methods.autoencoder import convolution
from recurra.methods.autoencoder.image import BinnedSeries, compute_bin_edges, subtract_baseline
from recurra.methods.autoencoder.options import AutoencoderOptions, NetworkLayout

torch = pytest.importorskip("torch")

from recurra.methods.autoencoder.network import (  # noqa: E402
    DENSE_LAYERS,
    SPARSE_LAYERS,
    Network,
)
from recurra.methods.autoencoder.training import Trainer  # noqa: E402

BINS = 4


def build_random_network(rng, channels, **changes):
    layout = NetworkLayout(
        decimation=1.0, lengths=(3, 7), filter_count=3, document_columns=40, steps_per_epoch=1.0
    )
    network = Network(layout, BINS * channels, AutoencoderOptions(bins=BINS, **changes), torch.device("cpu"))
    network.weights = torch.tensor(rng.normal(0.1, 0.5, network.weights.shape), requires_grad=True)
    network.biases = torch.tensor(rng.normal(0, 0.3, network.biases.shape), requires_grad=True)
    return network


def generate_documents(rng, channels):
    symbols = rng.integers(BINS, size=(2, 40, channels)) + BINS * np.arange(channels)
    symbols[rng.random((2, 40)) < 0.05] = -1
    return symbols.astype(np.int32)


@given(st.integers(0, 2**16), st.integers(1, 3), st.sampled_from([0.1, 0.66]), st.sampled_from([0, 0.3]))
def test_sparse_form_equals_conv2d_with_gradients(seed, channels, latent_limit, dropout):
    rng = np.random.default_rng(seed)
    network = build_random_network(rng, channels, latent_limit=latent_limit, dropout=dropout)
    symbols, results = torch.from_numpy(generate_documents(rng, channels)), []
    for network.layers in (SPARSE_LAYERS, DENSE_LAYERS):
        images, activations = network.reconstruct_images(symbols, np.random.default_rng(seed))
        cost = network.compute_errors(symbols, images).mean()
        results.append([images, activations, *torch.autograd.grad(cost, [network.weights, network.biases])])
    assert results[0][1].sum() > 0
    torch.testing.assert_close(*results)


def test_encoder_follows_the_paper():
    rng = np.random.default_rng(0)
    symbols, filters, bias = generate_documents(rng, 2), rng.normal(size=(3, 5, 2 * BINS)), [0.5, 0, -0.5]
    peaks, heights = SPARSE_LAYERS.encode(*map(torch.from_numpy, (symbols, filters, np.array(bias))), 0.66)
    expected = {}
    for document, k in np.ndindex(2, 3):
        image = (symbols[document][..., None] == np.arange(2 * BINS)).any(1)
        activations = np.maximum([(image[t : t + 5] * filters[k]).sum() + bias[k] for t in range(36)], 0)
        sharpened = activations[2:-2] - np.convolve(activations, [0.054, 0.242, 0.399, 0.242, 0.054], "valid")
        expected |= {
            (document, t + 2, k): sharpened[t] for t in np.flatnonzero(sharpened > 0.66 * sharpened.max())
        }
    assert dict(zip(map(tuple, peaks.tolist()), heights.tolist(), strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("dynamic_l1", [True, False])
def test_penalty_is_equation_8(dynamic_l1):
    weights = {"l1": 0.3, "entropy": 0.2, "total_variation": 0.7}
    network = build_random_network(np.random.default_rng(1), 2, dynamic_l1=dynamic_l1, **weights)
    expected, count = 0.0, 3 * (3 + 7) * 2 * BINS
    for half in network.weights.detach():
        magnitudes = half.abs().numpy()
        fractions = magnitudes / magnitudes.sum()
        expected += (
            0.3 / (count if dynamic_l1 else 1) * magnitudes.sum()
            - 0.2 * (fractions * np.log(fractions)).sum()
        )
        for w in (item.numpy().T for bank in network.split_banks(half) for item in bank):
            for i, j in np.ndindex(len(w), w.shape[1] - 1):
                if (i + 1) % BINS:
                    expected += 0.7 / count * np.hypot(w[i + 1, j] - w[i, j], w[i, j + 1] - w[i, j])
    assert network.compute_penalty().item() == pytest.approx(expected)


def test_a_dead_filter_is_restarted():
    values, segments = np.sin(np.arange(600.0) / 5)[:, None], np.array([[0, 600]])
    binned = BinnedSeries(values, segments, compute_bin_edges(values, segments, BINS), BINS)
    trainer = Trainer(binned, NetworkLayout(1.0, (12,), 4, 200, 3.0), AutoencoderOptions(bins=BINS), "cpu")
    trainer.network.biases.data[2] = -100
    for _ in range(5):
        trainer.train_batch()
    assert trainer.restart_dead_filters() == 1
    assert trainer.export_filters()[2].bias == 0
    trainer.train_batch()
    assert trainer.restart_dead_filters() == 0


@given(st.integers(0, 2**16), st.integers(1, 3), st.integers(1, 9))
def test_responses_are_sums_at_the_nonzero_pixels(seed, channels, length):
    rng = np.random.default_rng(seed)
    symbols, filters = generate_documents(rng, channels), rng.normal(size=(2, length, BINS * channels))
    image = (symbols[..., None] == np.arange(BINS * channels)).any(2)
    expected = [[(filters * item[t : t + length]).sum((1, 2)) for t in range(41 - length)] for item in image]
    np.testing.assert_allclose(convolution.compute_responses(symbols, filters), expected, atol=1e-12)


def test_columns_are_mean_bins_and_segments_end_with_an_empty_column():
    values = np.array([0.0, 0, 0, 2, 2, 2, 9, 1, 1, 1, 0, 1, 2])[:, None]
    image = BinnedSeries(values, np.array([[0, 6], [7, 13]]), [np.array([0.5, 1.5])], 3).render_image(3.0)
    assert image.symbols[:, 0].tolist() == [0, 2, -1, 1, 1, -1]
    assert image.starts.tolist() == [0, 3, 6, 7, 10, 13]


def test_baseline_is_the_moving_median_within_a_segment():
    channel = np.random.default_rng(0).normal(size=26)
    detrended = subtract_baseline(channel, np.array([[0, 20], [21, 26]]), 5)
    starts = np.clip(np.arange(20) - 2, 0, 15)
    np.testing.assert_allclose(detrended[:20], channel[:20] - [np.median(channel[a : a + 5]) for a in starts])
    np.testing.assert_allclose(detrended[21:], channel[21:] - np.median(channel[21:]))
