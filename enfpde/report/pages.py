"""HTML pages that hold their own pictures. The templates escape all that they are given."""

from base64 import b64encode
from importlib.metadata import version
from io import BytesIO
from platform import python_version
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

LIBRARIES = ("enfpde", "jax", "equinox", "diffrax", "optax", "numpy")

_templates = Environment(loader=PackageLoader("enfpde.report"), autoescape=True, undefined=StrictUndefined)


class Picture(NamedTuple):
    caption: str
    png: bytes

    @classmethod
    def of(cls, caption: str, figure: Figure) -> "Picture":
        figure.savefig(png := BytesIO(), format="png")
        return cls(caption, png.getvalue())

    @property
    def address(self) -> str:
        return "data:image/png;base64," + b64encode(self.png).decode()


def page(template: str, **contents: Any) -> str:
    return _templates.get_template(f"{template}.html").render(contents)


def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in LIBRARIES}
