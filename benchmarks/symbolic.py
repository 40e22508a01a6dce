"""The algorithms of `enumeration` and `sequitur`, beside scikit-sequitur, saxpy and pydivsufsort."""

from functools import partial

import pydivsufsort
import sksequitur
from saxpy.repair import str_to_repair_grammar
from timing import measure_cpu_seconds, print_table

import recurra
from recurra.kernels.symbols.digrams import replace_digrams
from recurra.kernels.symbols.suffixes import build_suffix_array, find_repeats


def benchmark_peers(values):
    text = recurra.discover(values[:1_000_000], "sequitur", smoothing=1, hysteresis=0).model.text.symbols
    short = text[:10_000]  # saxpy is too slow for all of it.
    symbols, letters, tokens = text.tolist(), text.astype("uint8"), " ".join(map(str, short))

    def run_suffix_array(text):
        return find_repeats(text, build_suffix_array(text))

    def run_divsufsort():
        return pydivsufsort.kasai(letters, pydivsufsort.divsufsort(letters))

    for job, symbol_array, own_job, peer, peer_job in [
        ("grammar", text, replace_digrams, "scikit-sequitur", partial(sksequitur.parse, symbols)),
        ("grammar", short, replace_digrams, "saxpy Re-Pair", partial(str_to_repair_grammar, tokens)),
        ("suffix array and common prefixes", text, run_suffix_array, "pydivsufsort", run_divsufsort),
    ]:
        own_seconds, peer_seconds = (
            measure_cpu_seconds(partial(own_job, symbol_array)),
            measure_cpu_seconds(peer_job),
        )
        yield job, f"{len(symbol_array):,}", own_seconds, peer, peer_seconds, peer_seconds / own_seconds


if __name__ == "__main__":
    print_table(
        ["job", "symbols", "Recurra, s", "peer", "peer, s", "ratio"],
        benchmark_peers(recurra.generate(length=1_000_000).values),
    )
