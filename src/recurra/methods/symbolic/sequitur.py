"""The adapted Sequitur (Algorithm 2 of the patterns paper): the rules of a grammar for the series."""

from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property

import numpy as np

from recurra.errors import InputError
from recurra.kernels.symbols.digrams import replace_digrams
from recurra.methods import accept_options_dataclass
from recurra.methods.contract import SearchRequest, SearchResult
from recurra.methods.symbolic.ranking import list_all_patterns, select_top_patterns
from recurra.methods.symbolic.text import SymbolicOptions, Text, Word, resolve_settings
from recurra.methods.symbolic.words import Words

RuleBody = tuple[int | str, ...]
"""Symbols of the text, and names of rules."""


class Grammar:
    """Rules that generate `text` exactly. No digram occurs twice in them, and each is used at least twice.

    `start` is the whole text in terms of the rules, `rules` maps each name to its body, and `expand`
    gives a rule's word with all its positions. `print` shows the grammar.
    """

    def __init__(self, text: Text) -> None:
        self.text = text
        self._terminal_count = int(text.symbols.max()) + 1
        rule_table, positions, self._remainder = replace_digrams(text.symbols)
        self._digrams, lengths, counts = rule_table[:, :2], rule_table[:, 2], rule_table[:, 3]
        # The paper's algorithm can leave a rule that is used once: "abcabc" gives R1 = a b and R2 = R1 c.
        use_counts = np.bincount(
            np.append(self._digrams, self._remainder), minlength=self._terminal_count + len(rule_table)
        )
        self._reused_rules = np.flatnonzero(use_counts[self._terminal_count :] > 1)
        self.words = Words(positions, np.cumsum(counts) - counts, counts, lengths)[self._reused_rules]

    def __len__(self) -> int:
        return len(self._reused_rules)

    @cached_property
    def rules(self) -> dict[str, RuleBody]:
        """The body of each rule, in the order in which they were made."""
        return {name: self._build_body(self._digrams[rule].tolist()) for rule, name in self._names.items()}

    @cached_property
    def start(self) -> RuleBody:
        """What is left of the text when every rule has been applied."""
        return self._build_body(self._remainder.tolist())

    def expand(self, name: str) -> Word:
        """Expand a rule to symbols of the text.

        Parameters
        ----------
        name : str
            A key of `rules`, such as "R1".

        Returns
        -------
        Word
            The rule's symbols and its positions in `text.symbols`, including uses inside other rules.
        """
        if name not in self.rules:
            raise InputError(
                f"the grammar has no rule {name!r}; its {len(self)} rules are named from 'R1' on"
            )
        rule, words = int(name[1:]) - 1, self.words
        return self.text.get_word(
            words.positions[words.first_rows[rule] :][: words.counts[rule]], words.lengths[rule]
        )

    def __str__(self) -> str:
        lines = {"S": self.start} | self.rules
        return "\n".join(f"{name} -> {' '.join(map(str, body))}" for name, body in lines.items())

    def __repr__(self) -> str:
        return f"Grammar({len(self):,} rules for a text of {len(self.text):,} symbols)"

    @cached_property
    def _names(self) -> dict[int, str]:
        return {rule: f"R{number}" for number, rule in enumerate(self._reused_rules.tolist(), 1)}

    def _build_body(self, symbols: Iterable[int]) -> RuleBody:
        """Replace reused rules in `symbols` by their names, and inline the rules that are used once."""
        body: list[int | str] = []
        stack = list(symbols)[::-1]
        while stack:
            symbol = stack.pop()
            rule = symbol - self._terminal_count
            if rule < 0 or rule in self._names:
                body.append(self._names.get(rule, symbol))
            else:
                stack += self._digrams[rule, ::-1].tolist()
        return tuple(body)


@accept_options_dataclass(SymbolicOptions)
def search(request: SearchRequest, options: SymbolicOptions) -> SearchResult:
    """Find patterns among the rules of the discretised series' `Grammar`, which is the model."""
    settings = resolve_settings(request, options)
    grammar = Grammar(settings.build_text(request.series))
    choose = select_top_patterns if settings.prune else list_all_patterns
    patterns = choose(grammar.text, grammar.words, settings, request.max_patterns)
    return SearchResult(patterns, asdict(settings), model=grammar)
