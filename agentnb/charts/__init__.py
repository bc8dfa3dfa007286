"""Plotly and Altair charts as data: checked against an allow-list, described and sketched."""
