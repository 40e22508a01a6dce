"""Every method's quality on generated `packed` series, given only the range of lengths."""

import argparse

from timing import print_table

import recurra
from recurra.evaluation.comparison_result import SUMMARY_HEADER


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", help="default: all")
    parser.add_argument("--series", type=int, default=3, help="the number of series")
    parser.add_argument("--length", type=int, default=25_000, help="the samples in each")
    options = parser.parse_args()
    cases = [recurra.generate(length=options.length, seed=7000 + index) for index in range(options.series)]
    print("True patterns:", *(len(case.truth) for case in cases))
    comparison = recurra.compare(cases, methods=options.methods or None, sweep=False)
    print_table(SUMMARY_HEADER[:-2], (setting.format_row()[:-2] for setting in comparison.best.values()))


if __name__ == "__main__":
    main()
