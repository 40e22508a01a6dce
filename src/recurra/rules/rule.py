"""A rule, and a ranked sequence of rules."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recurra import formatting
from recurra.arrays import Floats
from recurra.data.names import split_unit
from recurra.descriptions import describe_curve, describe_shape, format_channel_name
from recurra.errors import InputError
from recurra.io.stream_columns import ChannelQuery
from recurra.results.base import Presentable
from recurra.sequences import DataclassSequence

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from recurra.io.serialization import FilePath


MIN_SHAPE_LENGTH = 4
"""The minimum length of an antecedent or consequent; a cubic spline needs four points."""
CYCLE_REMARK = "This only restates a cycle: a timer predicts it about as well."
_MIN_DESCRIBED_CHANGE = 0.5
"""A channel that changes by less than this fraction of its admitted deviation is described as a level."""
MAX_BRIDGE = 1e5
"""The upper limit of `Rule.bridge`, which bounds the buffer of a monitor."""

FORMAT_VERSION = 2
"""Version 2 adds `target` and `min_lead`. A file whose rules have neither is written as version 1."""
ATTRIBUTE_BY_KEY = {
    "number": "number",
    "antecedent": "antecedent",
    "consequent": "consequent",
    "antecedent_channels": "antecedent_channels",
    "consequent_channels": "consequent_channels",
    "columns": "columns",
    "time": "time",
    "max_lag": "max_lag",
    "measure": "measure",
    "band": "band",
    "p": "p",
    "grain": "grain",
    "threshold": "threshold",
    "tolerance": "tolerance",
    "step": "step",
    "bridge": "bridge",
    "score": "score",
    "bits": "bits",
    "support": "support",
    "pause": "pause",
    "origin": "origin",
    "min_lead": "min_lead",
    "scales": "scales",
    "restates_cycle": "restates_cycle",
}
"""The `Rule` attribute of each saved key, in the order of the file. The keys are part of the format."""


def compute_horizon(max_lag: int, antecedent_length: int) -> int:
    """Return the maximum lag, in samples, at which a consequent is searched.

    A rule fires on the first window within its threshold, which precedes the best alignment; a quarter of
    `antecedent_length` allows for that. Random firings get the same allowance.
    """
    return max_lag + -(-antecedent_length // 4)


@dataclass(frozen=True, eq=False)
class Target:
    """The events that a rule warns of."""

    name: str
    """Their name in a sentence, such as "pattern 3" or "an anomaly"."""
    detector: Mapping[str, Any] | None = field(repr=False)
    """The saved form of the patterns or the baseline that find them in other data; None for a table."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rule:
    """When a window comes within `threshold` of the antecedent, the consequent starts within `max_lag`.

    A rule with a `target` predicts the start of one of those events instead.
    """

    number: int = 1
    """The rank at discovery, from 1."""
    antecedent: Floats
    """(length, antecedent_channel_count) the shape that fires the rule, in real units."""
    consequent: Floats
    """(length, consequent_channel_count) the predicted shape; with a `target`, its mean, for plots."""
    antecedent_channels: tuple[str, ...]
    """The channels of `antecedent`."""
    consequent_channels: tuple[str, ...]
    """The channels of `consequent`."""
    columns: tuple[str, ...]
    """All channels of the training data, in order. They name the columns of a plain array."""
    time: str | None
    """The time column of the training data, which a monitor looks for in frames."""
    max_lag: int
    """The maximum number of samples from the antecedent's stop to the consequent's start."""
    measure: str
    """The distance between the antecedent and a window, as in `distance`."""
    band: float | None
    """The warping radius of `measure`, as in `distance`."""
    p: float | None
    """The order of "minkowski", as in `distance`."""
    grain: int
    """Antecedent and window are averaged in blocks of this many samples before they are compared."""
    threshold: float
    """The maximum distance to the antecedent, under `measure`, at which the rule fires."""
    tolerance: float
    """A firing came true if its error is at most this."""
    step: float | None
    """Seconds between samples; None if the training data had no times."""
    bridge: float
    """The longest interval without a value, in samples, that is interpolated and not a gap."""
    score: float
    """The ranking key, on the training data: `bits` times (1 - Q)², or with a `target` the skill score."""
    bits: float
    """The bits saved on the training data, beyond those that random firings save; 0 with a `target`."""
    support: int
    """The number of firings on the training data."""
    pause: float
    """The median number of samples from a firing to its consequent, on the training data."""
    origin: str
    """`pair` of shapes, `split` of one shape, learnt for a `target`, or written by `hand`."""
    min_lead: int = 0
    """The minimum number of samples from a firing to the start of what it predicts."""
    scales: tuple[float, ...] | None = None
    """The divisor of each antecedent channel, if real values are compared; None if z-scores are."""
    target: Target | None = None
    """The events that the rule warns of; None if it predicts its consequent."""
    restates_cycle: bool = False
    """Whether a timer predicted about as well on the training data; see `RuleResult.restates_cycle`."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of each channel that has one."""

    @property
    def horizon(self) -> int:
        """The maximum lead of a hit: `max_lag`, plus a quarter of the antecedent unless there is a target."""
        return self.max_lag if self.target else compute_horizon(self.max_lag, len(self.antecedent))

    @property
    def refractory_length(self) -> int:
        """The minimum number of samples between two firings."""
        return max(len(self.antecedent), self.max_lag - self.min_lead if self.target else 0)

    @property
    def description(self) -> str:
        """The rule as a sentence, with its channels, real units and the window in which it can come true."""
        condition, prediction = describe_sides(self)
        return f"If {condition}, then {prediction}." + (f" {CYCLE_REMARK}" if self.restates_cycle else "")

    def span(self, samples: float) -> str:
        """Return a length as text: a duration if the rule has a `step`, and otherwise a count.

        Parameters
        ----------
        samples : float
            The length in samples.
        """
        return (
            formatting.format_duration(samples * self.step)
            if self.step
            else formatting.format_count(round(samples), "sample")
        )

    def find(self, channels: Sequence[str], available: Sequence[str]) -> tuple[int, ...]:
        """Return the index in `available` of each of the rule's `channels`.

        Channels are matched by name, or by position if either side has no names. A missing channel raises
        `InputError`.

        Parameters
        ----------
        channels : sequence of str
            Channels of the rule, such as its `antecedent_channels`.
        available : sequence of str
            The columns of other data.
        """
        return build_channel_query(self, channels).find_indices(available)

    def save(self, path: FilePath) -> None:
        """Write JSON that `recurra.load` opens as `Rules` with one rule.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        as_rules(self).save(path)

    def plot(self) -> Figure:
        """Return a Plotly figure of the antecedent, the median pause and the consequent."""
        return as_rules(self).plot()

    def __repr__(self) -> str:
        return formatting.replace_control_characters(f"Rule {self.number}: {self.description}")


def describe_sides(rule: Rule) -> tuple[str, str]:
    """Return the condition and the prediction of `rule`, each as a clause."""

    def describe_side(values: Floats, channels: Sequence[str]) -> str:
        duration = len(values) * rule.step if rule.step else None
        units = dict(_split_channel_unit(rule, channel) for channel in channels)
        names = list(units) if len(units) == len(channels) else channels
        text = describe_shape(values, names, units, duration=duration, max_channels=3)
        return text if rule.step else f"{text} in {rule.span(len(values))}"

    if rule.scales is None:
        condition = f"{describe_side(rule.antecedent, rule.antecedent_channels)} (at any level and amplitude)"
    else:
        condition = (
            f"{' and '.join(_describe_levels(rule, rule.scales))} over {rule.span(len(rule.antecedent))}"
        )
    if rule.target:
        return condition, f"{rule.target.name} starts {format_window(rule)}"
    return condition, f"{format_window(rule)} {describe_side(rule.consequent, rule.consequent_channels)}"


def _split_channel_unit(rule: Rule, channel: str) -> tuple[str, str]:
    """Return the name of `channel` without a unit suffix, and its unit."""
    name, unit = split_unit(channel)
    return name, rule.units.get(channel) or unit or ""


def _describe_levels(rule: Rule, scales: Sequence[float]) -> Iterator[str]:
    """Describe each channel of an antecedent of real values, with the RMS deviation that it admits."""
    deviation = rule.threshold / (rule.antecedent.size / rule.grain) ** 0.5
    for channel, values, scale in zip(rule.antecedent_channels, rule.antecedent.T, scales, strict=True):
        (name, unit), margin = _split_channel_unit(rule, channel), deviation * scale
        is_level = np.ptp(values) < _MIN_DESCRIBED_CHANGE * margin
        decimals = max(0, 1 - math.floor(math.log10(margin))) if margin else 0
        course = (
            f"is near {values.mean():,.{decimals}f} {unit}".rstrip()
            if is_level
            else describe_curve(values, unit)
        )
        margin_text = f" (±{formatting.format_number(margin, 2)})" if rule.measure == "euclidean" else ""
        yield f"{format_channel_name(name)} {course}{margin_text}"


def format_window(rule: Rule) -> str:
    """Return the leads at which a firing can come true, such as "within 76 s" or "3 s to 10 s later"."""
    if rule.min_lead and rule.min_lead == rule.horizon:
        return f"{rule.span(rule.min_lead)} later"
    if rule.min_lead:
        return f"{rule.span(rule.min_lead)} to {rule.span(rule.horizon)} later"
    return f"within {rule.span(rule.horizon)}"


@dataclass(frozen=True, eq=False, repr=False)
class Rules(Presentable, DataclassSequence[Rule]):
    """Rules, best first, with the settings that found them."""

    rules: tuple[Rule, ...]
    """The items of the sequence."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The options that `discover_rules` used."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of each channel that has one."""
    notes: tuple[str, ...] = ()
    """Messages for the user, such as why no rule was found."""

    SEQUENCE_FIELDS = ("rules",)

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the columns of `to_frame`, with a row a rule. Lengths and lags are in samples."""
        columns: dict[str, list[Any]] = {"rule": [rule.number for rule in self]}
        for side in ("antecedent", "consequent"):
            columns[f"{side}_channels"] = [", ".join(getattr(rule, f"{side}_channels")) for rule in self]
            columns[f"{side}_length"] = [len(getattr(rule, side)) for rule in self]
        names: tuple[str, ...] = (
            "max_lag",
            "pause",
            "step",
            "measure",
            "threshold",
            "score",
            "bits",
            "support",
            "origin",
        )
        names += ("min_lead", "restates_cycle", "description")
        return columns | {name: [getattr(rule, name) for rule in self] for name in names}

    def summary(self) -> formatting.TextTable:
        """Return the table that `print` shows."""
        rows = [
            (rule.number, rule.support, rule.span(rule.pause), rule.score, rule.description) for rule in self
        ]
        header = ["rule", "firings", "lead time", "score", "description"]
        return formatting.TextTable(formatting.format_count(len(self), "rule"), header, rows, self.notes)

    def plot(self) -> Figure:
        """Return a Plotly figure of the antecedent, median pause and consequent of the first six rules."""
        from recurra.report.rules import build_rules_figure

        return build_rules_figure(self, None)

    def save(self, path: FilePath) -> None:
        """Write JSON that `recurra.load` opens, in this release and every later one.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        """
        from recurra.io.serialization import save_text

        save_text(path, serialize_rules(self))


def build_channel_query(rule: Rule, channels: Sequence[str]) -> ChannelQuery:
    """Return the query that locates `channels` of `rule` among the columns of other data."""
    return ChannelQuery(f"rule {rule.number}", channels, rule.columns, rule.time)


def as_rules(rules: Any) -> Rules:
    """Convert `Rules`, one rule or a list to `Rules`. A list with duplicate numbers is renumbered from 1."""
    if isinstance(rules, Rules):
        return rules
    items = tuple(rules) if isinstance(rules, list | tuple) else (rules,)
    if invalid_types := [type(rule).__name__ for rule in items if not isinstance(rule, Rule)]:
        raise InputError(
            f"rules holds {invalid_types[0]}; give what discover_rules or load returns, then the data"
        )
    if len({rule.number for rule in items}) < len(items):
        items = tuple(replace(rule, number=number) for number, rule in enumerate(items, 1))
    return Rules(items, units=_collect_units(items))


def _collect_units(rules: Sequence[Rule]) -> dict[str, str]:
    return {name: unit for rule in rules for name, unit in rule.units.items()}


def serialize_rules(rules: Rules) -> str:
    """Return the text of `rules.json`. Floats round-trip exactly, so loaded rules fire identically."""
    from recurra.io.serialization import serialize_document

    targets = list(dict.fromkeys(rule.target for rule in rules if rule.target))
    entries = [
        {key: getattr(rule, name) for key, name in ATTRIBUTE_BY_KEY.items()}
        | {"target": targets.index(rule.target) if rule.target else None}
        for rule in rules
    ]
    body = {
        "settings": rules.settings,
        "units": {**_collect_units(rules), **rules.units},
        "notes": rules.notes,
        "targets": [{"name": target.name, "detector": target.detector} for target in targets],
        "rules": entries,
    }
    version = FORMAT_VERSION if any(rule.target or rule.min_lead for rule in rules) else 1
    return serialize_document("rules", version, body)
