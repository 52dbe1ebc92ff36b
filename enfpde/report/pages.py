"""HTML pages that hold their own pictures. The templates escape all that they are given."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from io import BytesIO
from platform import python_version
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

LIBRARIES = ("enfpde", "jax", "equinox", "diffrax", "optax", "numpy")
SINGLE_PANEL = 7.0  # inches

_templates = Environment(loader=PackageLoader("enfpde.report"), autoescape=True, undefined=StrictUndefined)


class Picture(NamedTuple):
    caption: str
    png: bytes
    wide: bool = True  # so that on a phone it scrolls, where a single panel shrinks

    @classmethod
    def of(cls, caption: str, figure: Figure) -> "Picture":
        figure.savefig(png := BytesIO(), format="png")
        return cls(caption, png.getvalue(), figure.get_figwidth() > SINGLE_PANEL)

    @property
    def address(self) -> str:
        return "data:image/png;base64," + b64encode(self.png).decode()


class Slideshow(NamedTuple):
    """Pictures that a slider goes through. They are many, so they are compressed."""

    title: str
    labels: Sequence[str]
    addresses: list[str]

    @classmethod
    def of(cls, title: str, labels: Sequence[str], images: Iterable[Image.Image]) -> "Slideshow":
        addresses = []
        for image in images:
            image.save(webp := BytesIO(), format="webp", quality=75, method=2)
            addresses.append("data:image/webp;base64," + b64encode(webp.getvalue()).decode())
        return cls(title, labels, addresses)


def page(template: str, **contents: Any) -> str:
    return _templates.get_template(f"{template}.html").render(contents)


def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in LIBRARIES}
