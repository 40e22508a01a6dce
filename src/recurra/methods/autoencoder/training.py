"""Train a network with Adam on documents at random offsets, with filter restarts and early stopping."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.optim.adam import adam

from recurra.arrays import Floats, Ints
from recurra.errors import InputError
from recurra.methods.autoencoder.image import BinnedSeries, count_pixels
from recurra.methods.autoencoder.model import Filter
from recurra.methods.autoencoder.network import Network
from recurra.methods.autoencoder.options import AutoencoderOptions, NetworkLayout, list_stretch_factors

MAX_EPOCHS, STEP_RANGE = 200, (300, 6000)
"""Unless it converges earlier, training runs this many epochs, clipped to this range of steps."""
ROUND_EPOCHS, ROUND_STEP_RANGE = 10, (75, 500)
"""The same for a round, after which convergence and dead filters are checked."""
CONVERGENCE_TOLERANCE = 0.01
"""Training stops when a round lowers the cost by less than this fraction."""
DEAD_FILTER_RATIO = 0.05
"""A filter is dead if its contribution to the output is at most this fraction of its bank's mean."""
INITIAL_WINDOW_WEIGHT = 0.1
"""A filter is initialised to noise plus a window of the image, multiplied by this weight."""


def choose_device(name: str | None) -> str:
    """Check the device's name; without one, take the CPU."""
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    available += ["cuda"] if torch.cuda.is_available() else []
    if name is not None and name not in available:
        raise InputError(f"device is {name!r}, which PyTorch does not find; choose {' or '.join(available)}")
    return name or "cpu"


def compute_step_count(layout: NetworkLayout, options: AutoencoderOptions) -> int:
    """Return the number of steps for `options.epochs`, or the maximum if that is None."""
    if options.epochs is None:
        return int(np.clip(MAX_EPOCHS * layout.steps_per_epoch, *STEP_RANGE))
    return math.ceil(options.epochs * layout.steps_per_epoch)


def train_network(
    binned: BinnedSeries,
    layout: NetworkLayout,
    options: AutoencoderOptions,
    device: str,
    advance: Callable[..., None],
) -> tuple[list[Filter], list[float]]:
    """Return the trained filters, and the mean cost of each round. `advance` is called after each step."""
    step_count = compute_step_count(layout, options)
    round_steps = int(np.clip(ROUND_EPOCHS * layout.steps_per_epoch, *ROUND_STEP_RANGE))
    losses: list[float] = []
    with limit_to_calling_thread(), _use_deterministic_convolutions(device):
        trainer = Trainer(binned, layout, options, device)
        for completed_steps in range(0, step_count, round_steps):
            total, count = 0.0, min(round_steps, step_count - completed_steps)
            for step in range(1, count + 1):
                total += trainer.train_batch()
                advance(1, f"(loss {total / step:.4f})")
            losses.append(total / count)
            converged = len(losses) > 1 and losses[-1] > (1 - CONVERGENCE_TOLERANCE) * losses[-2]
            if options.epochs is None and completed_steps + count >= STEP_RANGE[0] and converged:
                advance(step_count - completed_steps - count)
                break
            if options.restart and completed_steps + 2 * round_steps <= step_count:
                trainer.restart_dead_filters()
        return trainer.export_filters(), losses


@contextmanager
def limit_to_calling_thread() -> Iterator[None]:
    """Run PyTorch single-threaded with gradients enabled, and restore the caller's settings afterwards.

    Parallel sums would make the result depend on the core count. OpenMP's limit is per thread, whereas
    `torch.set_num_threads` would affect other threads too.
    """
    torch.get_num_threads()  # On a thread's first call PyTorch sets the limit itself.
    with threadpool_limits(1, user_api="openmp"), torch.inference_mode(False), torch.enable_grad():
        yield


def _use_deterministic_convolutions(device: str) -> AbstractContextManager[None]:
    """By default cuDNN rounds to TF32, and sums gradients in an order that differs between runs."""
    if device == "cpu":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


class Trainer:
    """A network with its data and optimiser state. All randomness comes from one NumPy generator."""

    def __init__(
        self, binned: BinnedSeries, layout: NetworkLayout, options: AutoencoderOptions, device: str
    ) -> None:
        self.network = Network(layout, binned.rows, options, torch.device(device))
        self._layout, self._options, self._row_count = layout, options, binned.rows
        self._rng = np.random.default_rng([options.seed, *layout.lengths])
        # Documents are sampled at every stretch, so that each occurrence matches a filter at some stretch.
        images = [
            binned.render_image(layout.decimation * factor).symbols
            for factor in list_stretch_factors(options.stretch)
        ]
        self._symbols = np.concatenate(images)
        self._parameters = [self.network.weights, self.network.biases]
        self._moments = [[torch.zeros_like(part) for part in self._parameters] for _ in range(2)]
        self._step_counts = [part.new_zeros(()) for part in self._parameters]
        self._activations = self.network.biases.new_zeros(len(self.network.biases) - 1)
        for index in range(len(self._activations)):
            self._initialize_filter(
                index, self._sample_windows(1, layout.lengths[index // layout.filter_count])[0]
            )

    def train_batch(self) -> float:
        """Learn from one batch, and return its cost."""
        _, errors, activations = self._run_batch()
        cost = errors.mean() + self.network.compute_penalty()
        gradients = list(torch.autograd.grad(cost, self._parameters))
        with torch.no_grad():
            # The class `Adam` would import PyTorch's compiler, which takes longer than most training.
            adam(
                self._parameters,
                gradients,
                exp_avgs=self._moments[0],
                exp_avg_sqs=self._moments[1],
                max_exp_avg_sqs=[],
                state_steps=self._step_counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=float(self._options.learning_rate),
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
            if self._options.nonnegative:
                self.network.weights.clamp_(min=0)
        self._activations += activations
        return cost.item()

    @torch.no_grad()
    def restart_dead_filters(self) -> int:
        """Reinitialise the filters dead since the last call from high-error windows; return their count."""
        weight_sums = torch.stack(
            [bank.relu().sum((1, 2)) for bank in self.network.split_banks(self.network.weights[1])]
        )
        contributions = weight_sums * self._activations.view_as(weight_sums)
        dead = (
            (contributions <= DEAD_FILTER_RATIO * contributions.mean(1, keepdim=True))
            .flatten()
            .nonzero()[:, 0]
            .tolist()
        )
        for index in dead:
            symbols, errors, _ = self._run_batch()
            length = self._layout.lengths[index // self._layout.filter_count]
            window_errors = errors.unfold(1, length, 1).sum(2)
            document, start = divmod(int(window_errors.argmax()), window_errors.shape[1])
            self._initialize_filter(index, symbols[document, start : start + length])
        self._activations.zero_()
        return len(dead)

    def export_filters(self) -> list[Filter]:
        """Return copies of the current filters."""
        pairs = [pair for bank in self.network.split_banks(self.network.weights) for pair in bank.unbind(1)]
        background = count_pixels(self._symbols[:, None], self._row_count)[0] / np.float32(len(self._symbols))
        return [
            Filter(_to_numpy(pair[0]), float(bias), _to_numpy(pair[1]), self._layout.decimation, background)
            for pair, bias in zip(pairs, _to_numpy(self.network.biases[:-1]), strict=True)
        ]

    def _sample_windows(self, count: int, columns: int) -> Ints:
        starts = self._rng.integers(len(self._symbols), size=(count, 1))
        return self._symbols.take(starts + np.arange(columns), axis=0, mode="wrap")

    def _run_batch(self) -> tuple[Ints, Tensor, Tensor]:
        """Draw documents; return them, the error of each column, and the summed peaks of each filter."""
        symbols = self._sample_windows(self._options.batch_size, self._layout.document_columns)
        documents = torch.from_numpy(symbols).to(self.network.weights.device)
        images, activations = self.network.reconstruct_images(documents, self._rng)
        return symbols, self.network.compute_errors(documents, images), activations

    @torch.no_grad()
    def _initialize_filter(self, index: int, window: Ints) -> None:
        length, channels = window.shape
        pair = self._rng.random((2, length, self._row_count)) / (self._row_count + length)
        pair += INITIAL_WINDOW_WEIGHT * count_pixels(window[None], self._row_count)
        pair[0] /= channels  # Each channel adds to the response.
        bank, index_in_bank = divmod(index, self._layout.filter_count)
        self.network.split_banks(self.network.weights)[bank][:, index_in_bank] = torch.from_numpy(pair)
        self.network.biases[index] = 0


def _to_numpy(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().numpy().copy()
