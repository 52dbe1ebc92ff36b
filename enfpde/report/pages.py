"""HTML pages that hold all that they need. The templates escape all that they are given."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.metadata import version
from io import BytesIO
from platform import python_version
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from plotly.offline import get_plotlyjs

from enfpde.report.explorer import Packer, Scene

LIBRARIES = ("enfpde", "jax", "equinox", "diffrax", "optax", "numpy")
SINGLE_PANEL = 7.0  # inches

_templates = Environment(loader=PackageLoader("enfpde.report"), autoescape=True, undefined=StrictUndefined)
_templates.globals |= {"plotly": get_plotlyjs, "packed": lambda contents: Packer().pack(contents)}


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


def page(template: str, **contents: Any) -> str:
    return _templates.get_template(f"{template}.html").render(contents)


def maps_page(title: str, scenes: Sequence[Scene]) -> str:
    """Return the page that `--plot FILE.html` writes."""
    return page("maps", title=title, scenes=scenes)


def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in LIBRARIES}
