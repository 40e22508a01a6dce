"""Events that conditions on values define, for `find_events` and for matching its result.

`definition` holds the conditions and their saved form, `detection` finds the rows of the events, and
`measurement` builds their template and compares them with it.
"""
