"""The default method on the blocks of a log.

`matching` finds known shapes in every block, for a log of any size. `discovery` searches a log that is
split: it merges the blocks' `candidates`, and adds the `rare_patterns` that pairs of `sketches` reveal.
"""
