"""The statistics of a trend, on plain arrays. Nothing here knows of logs or patterns.

| module | subject |
|---|---|
| `robust` | Robust scale, and Huber regression |
| `observations` | One value for each occurrence, and their aggregation to one for each block of time |
| `adjustment`, `pooling` | Removing the effect of the load; joining patterns at a common level |
| `noise` | The covariance models of the null hypothesis, and intervals that average over them |
| `periods` | The weeks or campaigns whose blocks may share an offset |
| `nuisance` | Covariates and periodic cycles, which are fitted together with a trend |
| `models` | The terms of a trend (line, hinge, step), and their robust fit |
| `selection` | The search for the best set of terms, by marginal likelihood |
| `detection` | The test of one series, which combines the above |
"""
