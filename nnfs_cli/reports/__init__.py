"""Text tables, Markdown and HTML reports, and figures.

Only `reports.figures` imports Matplotlib.
"""
