"""Which cycles went wrong: in a log (`detection`), day by day (`checking`), and live (`watching`).

All three locate intervals (`intervals`), measure their profiles (`measuring`), and score them against a
`Baseline`, whose statistics are in `recurra.outliers`.
"""
