"""Figures, tables of scores, and the HTML report."""
