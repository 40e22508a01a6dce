"""Column names: normalization, unit suffixes and lookup."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

from recurra.errors import InputError, OptionError
from recurra.formatting import format_list

# A plain signed number is no formula, and a recording may well be called "-1".
# Leading apostrophes are matched too, so that escaping is reversible.
FORMULA_PATTERN = re.compile(r"(?![-+]\d+(\.\d+)?\Z)'*(\s*[-+=@]|[\t\r\n])")


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `format_csv` puts before a formula; return other text unchanged.

    >>> unescape_formula("'+5V"), unescape_formula("'90s")
    ('+5V', "'90s")
    """
    return text[1:] if text.startswith("'") and FORMULA_PATTERN.match(text[1:]) else text


_UNIT_PATTERN = re.compile(
    r"[-\u2013]|.*[%°/²³µΩ℃^·].*|[numckMGh]?(s|m|g|l|L|V|A|W|Wh|Ah|N|Nm|Pa|bar|Hz|J|T|K|C|F|VA|var|ohm)|h|t"
    r"|(?i:[mun]?sec(ond)?s?|min(ute)?s?|hours?|rpm|mph|kph|kmh|deg(rees?)? ?[CF]?|rad|psi|ppm|dB\w?"
    r"|ft|mi|lux|bpm|pct|percent|volts?|amps?|watts?|met(er|re)s?|celsius|fahrenheit|kelvin"
    r"|days?|(in|mm)Hg|hp)"
)


def is_unit(text: str) -> bool:
    """Return whether `text` is spelled like a physical unit."""
    return len(text) <= 16 and bool(_UNIT_PATTERN.fullmatch(text))


@lru_cache(maxsize=4096)
def split_unit(heading: str) -> tuple[str, str]:
    """Split a heading into name and unit.

    >>> split_unit("Speed [km/h]"), split_unit("Wheel (left)")
    (('Speed', 'km/h'), ('Wheel (left)', ''))
    """
    if (found := re.fullmatch(r"(.+?)[\s_]*\[([^\[\]]*)\]", heading)) and not found[2].isdigit():
        return found[1], found[2].strip()
    if (found := re.fullmatch(r"([^,()]+), ([^,()]+?)( \(.*\))?", heading)) and is_unit(found[2]):
        return found[1], found[2]
    if (found := re.fullmatch(r"(.+?)[\s_]*\(([^()]*)\)", heading)) and is_unit(found[2].strip()):
        return found[1], found[2].strip()
    return heading, ""


@lru_cache(maxsize=4096)
def normalize_text(text: str) -> str:
    """Compose accents, collapse whitespace, and undo a double UTF-8 encoding."""
    with suppress(UnicodeError):
        text = text.encode("cp1252").decode()
    return " ".join(unicodedata.normalize("NFC", text).split())


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Number repeated names: a, a (2), a (3)."""
    unique_names: dict[str, None] = {}
    repeat_counts: Counter[str] = Counter()
    for name in names:
        candidate = name
        while candidate in unique_names:
            repeat_counts[name] += 1
            candidate = f"{name} ({repeat_counts[name] + 1})"
        unique_names[candidate] = None
    return list(unique_names)


def look_up_name(query: str, names: Collection[str]) -> str | None:
    """Return `query` if it is in `names`, or else the only name that differs in letter case or by a unit."""
    if query in names:
        return query
    with_unit = normalize_text(unescape_formula(query)).casefold()
    without_unit = split_unit(normalize_text(query))[0].casefold()
    for matches in (
        [name for name in names if normalize_text(name).casefold() == with_unit],
        [name for name in names if normalize_text(name).casefold() == without_unit],
        [name for name in names if split_unit(normalize_text(name))[0].casefold() == with_unit],
        [name for name in names if _differ_only_in_unit(normalize_text(query), normalize_text(name))],
    ):
        if len(matches) == 1:
            return matches[0]
    return None


def _differ_only_in_unit(first: str, second: str) -> bool:
    (first_name, first_unit), (second_name, second_unit) = split_unit(first), split_unit(second)
    return first_name.casefold() == second_name.casefold() and is_unit(first_unit) and is_unit(second_unit)


def find_name(query: str, names: Collection[str], noun: str = "column") -> str:
    """Like `look_up_name`, but raise an error that suggests similar names. `noun` is what they name."""
    if (name := look_up_name(query, names)) is not None:
        return name
    cause = f"there is no {noun} {query!r}"
    similar = [name for name in names if query.casefold() in name.casefold()]
    if similar := similar or difflib.get_close_matches(query, list(names)):
        raise OptionError(cause, f"did you mean {format_list([*map(repr, similar)], ' or ', 5)}?")
    raise InputError(cause, f"choose from {format_list(list(names))}")
