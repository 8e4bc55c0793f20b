"""Lets notebooks show rendopt's objects."""

from importlib import import_module


class Displayable:
    def _repr_html_(self) -> str:
        # The one call up the layers: showing a scene takes a renderer and pictures.
        html: str = import_module("rendopt.reporting.notebook").as_html(self)
        return html
