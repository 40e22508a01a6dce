"""Map-reduce over the blocks of a log. A small log is a plan of one block, and runs the same code.

The partition depends on the data alone, so no result depends on the workers or on the memory budget.
`partition` defines the blocks, `map_reduce` runs a function on each, and `intervals` moves intervals
between the blocks and the whole log.
"""
