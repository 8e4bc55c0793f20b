"""Observers of a fit, and what they write: images, CSV tables, HTML pages and terminal text."""
