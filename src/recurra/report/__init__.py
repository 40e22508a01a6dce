"""Figures for notebooks, the offline HTML reports built from them, and text summaries.

A figure is built as a plain dict, a `FigureSpec`, which a report embeds. The functions that `plot` methods
call convert it with `theme.to_plotly`.
"""
