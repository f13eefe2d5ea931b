"""Figures. Each function returns a `Plot`, which renders to PNG or SVG."""
