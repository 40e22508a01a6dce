"""A trained model, and the file that holds it. Nothing here needs PyTorch."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from recurra.arrays import Floats
from recurra.formatting import format_count
from recurra.io.serialization import FilePath, SavedFile, Schema, save_text, serialize_document

KIND, VERSION = "autoencoder", 1


@dataclass(frozen=True, eq=False)
class Filter:
    """An encoder filter with its decoder filter. Images are (columns, channels * bins) float32."""

    encoder: Floats
    bias: float
    decoder: Floats
    decimation: float
    """Samples per column."""
    background: Floats
    """(channels * bins,) how often each row was nonzero in the training data, at this decimation."""
    refitted: Floats | None = None
    """The mean image at the filter's peaks. If there is one, it stands in for the decoder filter."""
    threshold: float | None = None
    """The height that a peak must pass, as it was on the training data."""


@dataclass(frozen=True, eq=False, repr=False)
class Autoencoder:
    """A trained model. Apply it with `discover(data, method="autoencoder", model=model_or_path)`."""

    filters: tuple[Filter, ...]
    """Those that gave a pattern, in the order of the patterns."""
    channels: tuple[str, ...]
    """The channels that it was trained on."""
    edges: tuple[Floats, ...]
    """The inner edges of each channel's bins, in its units."""
    baselines: tuple[int, ...]
    """For each channel, the samples of the moving median that is subtracted before binning; 0 for none."""
    bins: int
    """The maximum number of bins in a channel."""
    step: float | None
    """Seconds per sample, if the training data had times."""
    min_length: int
    """The shortest pattern, in samples."""
    max_length: int
    """The longest pattern, in samples."""
    stretch: float
    """The maximum factor between the lengths of an occurrence and its filter."""
    peaks: str
    """The source of the occurrences: "decoder" or "latent"."""
    latent_limit: float
    """The threshold of the sparsity layer, as a fraction of the highest peak."""
    losses: tuple[tuple[float, ...], ...]
    """For each network, the mean cost in each round of training."""

    def __repr__(self) -> str:
        return f"<Autoencoder: {format_count(len(self.filters), 'filter')} on {list(self.channels)}>"

    def to_json(self) -> str:
        """Return the JSON text that `save` writes."""
        body = {
            "filters": [_serialize_filter(item) for item in self.filters],
            "channels": self.channels,
            "edges": self.edges,
            "baselines": self.baselines,
            "bins": self.bins,
            "step": self.step,
            "min_length": self.min_length,
            "max_length": self.max_length,
            "stretch": self.stretch,
            "peaks": self.peaks,
            "latent_limit": self.latent_limit,
            "losses": self.losses,
        }
        return serialize_document(KIND, VERSION, body)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, for `recurra.load` or the option `model`.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced atomically.
        """
        save_text(path, self.to_json())


def _serialize_filter(item: Filter) -> dict[str, Any]:
    return {
        "encoder": _to_shortest_decimals(item.encoder),
        "bias": item.bias,
        "decoder": _to_shortest_decimals(item.decoder),
        "decimation": item.decimation,
        "background": _to_shortest_decimals(item.background),
        "refitted": None if item.refitted is None else _to_shortest_decimals(item.refitted),
        "bar": item.threshold,
    }


def _to_shortest_decimals(weights: Floats) -> Floats:
    """Round to the shortest decimals that parse back to the same float32."""
    return weights.astype(str).astype(float)


_Weight = Annotated[float, Field(ge=-1e9, le=1e9)]
_Image = Annotated[list[list[_Weight]], Field(min_length=1)]
_Length = Annotated[int, Field(ge=1, lt=2**40)]


class _FilterSchema(Schema):
    encoder: _Image
    bias: _Weight
    decoder: _Image
    decimation: float = Field(ge=1, lt=2**40)
    background: list[Annotated[float, Field(ge=0, le=1)]]
    refitted: _Image | None
    threshold: float = Field(ge=0, le=1e30, alias="bar")

    def build_filter(self) -> Filter:
        encoder, decoder = np.array(self.encoder, np.float32), np.array(self.decoder, np.float32)
        refitted = None if self.refitted is None else np.array(self.refitted, np.float32)
        background = np.array(self.background, np.float32)
        return Filter(encoder, self.bias, decoder, self.decimation, background, refitted, self.threshold)


class _AutoencoderSchema(Schema):
    filters: list[_FilterSchema]
    channels: list[str] = Field(min_length=1)
    edges: list[list[float]]
    baselines: list[Annotated[int, Field(ge=0, lt=2**40)]]
    bins: int = Field(ge=2, le=256)
    step: Annotated[float, Field(gt=0)] | None
    min_length: _Length
    max_length: _Length
    stretch: float = Field(ge=1, le=2)
    peaks: Literal["decoder", "latent"]
    latent_limit: float = Field(ge=0, lt=1)
    losses: list[list[float]]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        # The kernels trust these shapes.
        if len(self.edges) != len(self.channels) or any(
            len(edges) >= self.bins or edges != sorted(edges) for edges in self.edges
        ):
            raise ValueError("each channel needs rising edges, fewer than bins")
        if len(self.baselines) != len(self.channels):
            raise ValueError("each channel needs a baseline")
        for item in self.filters:
            row_counts = set(
                map(len, [*item.encoder, *item.decoder, item.background, *(item.refitted or [])])
            )
            if row_counts != {self.bins * len(self.channels)} or len(item.encoder) != len(item.decoder):
                raise ValueError("a filter has the wrong shape")
        if self.min_length > self.max_length:
            raise ValueError("min_length is above max_length")
        return self


def deserialize_result(file: SavedFile) -> Autoencoder:
    """Check a file and rebuild its model."""
    body = file.validate_body(KIND, VERSION, _AutoencoderSchema)
    converted: dict[str, Any] = {
        "filters": tuple(item.build_filter() for item in body.filters),
        "channels": tuple(body.channels),
        "edges": tuple(np.array(edges, float) for edges in body.edges),
        "baselines": tuple(body.baselines),
        "losses": tuple(map(tuple, body.losses)),
    }
    return Autoencoder(**dict(body) | converted)
