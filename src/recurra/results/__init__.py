"""The results of discovery and matching, and their saved form.

`Stretches` are intervals; `Occurrences` add a template; a `Pattern` adds a number and a score. `Patterns` and
`Matches` are sequences of them. `describe` builds results from time maps on the grid, and `timeline` maps
results back to the grid.
"""
