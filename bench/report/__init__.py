"""Generates the tables and the chart in docs/ from the stored results."""
