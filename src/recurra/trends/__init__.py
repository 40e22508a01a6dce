"""Compare a machine with itself under the same load.

| step | module |
|---|---|
| Validate the arguments, and run all steps | `options`, `analysis` |
| Reduce the log to numbers for each occurrence and window | `measurements` |
| Put them on an axis, and cut time into blocks | `axis`, `layout` |
| List what is followed. **A new trend statistic is one entry here** | `measures` |
| Adjust each measure for the load, and pool it over patterns | `series`, `load_classes` |
| Test each series, and correct for their number | `statistics/`, `multiple_testing` |
| Describe each result | `row`, `values`, `deviations`, `localization`, `fleet` |
| Present them | `results`, `tables`, `sentences` |
"""
