"""Maps that change from frame to frame, for an animation."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from enfpde.report.figures import MapLayer, heading_of, maps
from enfpde.report.views import Marks, View

FRAMES_PER_SECOND = 4  # slow enough to read each label


def film(
    view: View, layers: Sequence[MapLayer], labels: Sequence[str], title: str, marks: Sequence[Marks], dpi: float
) -> Iterator[Image.Image]:
    """Yield an image of the layers for each of the `labels`."""
    figure = maps(view, layers, labels[:1], title, marks)
    figure.set_dpi(dpi)
    heading = figure.texts[0]
    panels = figure.axes[: len(layers)]  # the colour bars come last

    def show(index: int) -> None:
        heading.set_text(heading_of(title, labels[index], view))
        for panel, layer in zip(panels, layers, strict=True):
            own = layer.view or view
            drawn: Any = panel.collections
            colours, *arrows = drawn
            colours.set_array(own.shown(layer.frames[index]).reshape(colours.get_array().shape))
            if arrows and layer.vectors is not None:
                arrows[0].set_UVC(*layer.vectors[:, index, own.flat.arrows()])

    changing: list[Artist] = [heading]
    for panel in panels:
        on_the_map: list[Artist] = [*panel.collections, *panel.lines, *panel.texts, *panel.spines.values()]
        if view.flat.projection:  # whose ticks stand on the map
            on_the_map += [panel.xaxis, panel.yaxis]
        changing += sorted(on_the_map, key=Artist.get_zorder)
    return render(figure, changing, show, len(labels))


def render(
    figure: Figure, changing: Sequence[Artist] = (), show: Callable[[int], None] = lambda _: None, count: int = 1
) -> Iterator[Image.Image]:
    """Yield an image after each call of `show`. Axes and labels take most of the time, so they are drawn only once."""
    canvas: Any = FigureCanvasAgg(figure)
    for artist in changing:
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for index in range(count):
        show(index)
        canvas.restore_region(background)
        for artist in changing:
            figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def save_animation(path: Path, images: Iterator[Image.Image]) -> None:
    """Write a GIF with one palette, or its colours would flicker. The first frame has them all, in its colour bars."""
    first = next(images)
    palette = first.quantize(method=Image.Quantize.MAXCOVERAGE)

    def in_palette(image: Image.Image) -> Image.Image:
        return image.quantize(palette=palette, dither=Image.Dither.NONE)

    later = [in_palette(image) for image in images]
    in_palette(first).save(path, "GIF", save_all=True, append_images=later, duration=1000 // FRAMES_PER_SECOND, loop=0)
