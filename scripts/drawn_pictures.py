"""Pictures of the kinds that photo collections lack, drawn with their true captions.

Each function draws on a blank figure, and returns a short caption, one of ordinary length and a long one.
"""

import inspect
import json
import random
import textwrap
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

INKS = {"red": "#d62728", "blue": "#1f5fc4", "green": "#2c9c3c", "orange": "#ff7f0e", "purple": "#8445b5"}
INKS |= {"black": "#000000", "pink": "#f078b8", "yellow": "#f2cf1c", "brown": "#7c4a26", "grey": "#888888"}
ICONS = {"star": "★", "heart": "♥", "arrow": "➜", "envelope": "✉", "telephone": "☎", "gear": "⚙", "sun": "☀"}
ICONS |= {"umbrella": "☂", "airplane": "✈", "check mark": "✔", "cross": "✖", "music note": "♫", "anchor": "⚓"}
ICONS |= {"snowflake": "❄", "smiling face": "☺", "warning sign": "⚠", "pencil": "✎", "flag": "⚑", "cloud": "☁"}
FONTS = ("DejaVu Sans", "DejaVu Serif", "STIXGeneral")
NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight")
FIELDS = ("Name", "Address", "City", "Email", "Phone", "Date", "Password", "Country", "Company", "Signature")
SIDE = 224


class Sheet:
    """A blank figure, and the chance and the words to fill it with."""

    def __init__(self, seed: int, sentences: Sequence[str]) -> None:
        self.chance, self.numbers, self.sentences = random.Random(seed), np.random.default_rng(seed), sentences
        self.figure = Figure(figsize=(self.chance.uniform(4, 7), self.chance.uniform(4, 5.5)), dpi=64)
        self.font = self.chance.choice(FONTS)
        self.ink, self.other_ink = self.chance.sample(sorted(INKS), 2)

    def words(self, count: int = 1) -> str:
        return " ".join(self.chance.choices(" ".join(self.chance.sample(self.sentences, 3)).split(), k=count)).title()

    def page(self, colour: str = "white") -> Axes:
        self.figure.set_facecolor(colour)
        axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(0, 1))
        axes.set_axis_off()
        return axes

    def chart(self) -> Axes:
        axes = self.figure.add_subplot(facecolor=self.chance.choice(["white", "white", "#eaeaf2"]), axisbelow=True)
        axes.grid(self.chance.random() < 0.5)
        axes.spines[["top", "right"]].set_visible(self.chance.random() < 0.5)
        axes.set_title(self.words(self.chance.randrange(4)), family=self.font)
        return axes

    def fill(self, values: np.ndarray, **options: object) -> Axes:
        axes = self.page()
        axes.imshow(values, extent=(0, 1, 0, 1), aspect="auto", **options)
        return axes

    def terrain(self, size: int = 200) -> np.ndarray:
        layers = (gaussian_filter(self.numbers.normal(size=(size, size)), width) * width**2 for width in (2, 7, 25))
        return sum(layers)

    def label(self, axes: Axes, count: int) -> None:
        for x, y in self.numbers.uniform(0.05, 0.85, (count, 2)):
            axes.text(x, y, f"• {self.words()}", size=self.chance.uniform(7, 11), family=self.font)

    def picture(self) -> Image.Image:
        canvas = FigureCanvasAgg(self.figure)
        canvas.draw()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").resize((SIDE, SIDE))


def bar_chart(sheet: Sheet) -> list[str]:
    count, axes, lies = sheet.chance.randint(3, 8), sheet.chart(), sheet.chance.random() < 0.4
    draw = axes.barh if lies else axes.bar
    draw(
        range(count), sheet.numbers.uniform(5, 99, count), color=INKS[sheet.ink], tick_label=sheet.words(count).split()
    )
    bars = f"{sheet.ink} {'horizontal' if lies else 'vertical'} bars"
    long = f"a bar chart with {NUMBERS[count]} {bars} of different lengths and labelled axes"
    return [f"a bar chart with {sheet.ink} bars", f"a bar chart with {bars}", long]


def line_chart(sheet: Sheet) -> list[str]:
    axes, inks = sheet.chart(), [sheet.ink, sheet.other_ink][: sheet.chance.randint(1, 2)]
    steps, marker = sheet.chance.choice([8, 20, 150]), sheet.chance.choice(["", "", "o"])
    for ink in inks:
        axes.plot(sheet.numbers.normal(size=steps).cumsum(), color=INKS[ink], marker=marker * (steps < 50))
    lines = f"a {sheet.ink} line" if len(inks) == 1 else f"{' and '.join(inks)} lines"
    return [
        "a line chart",
        f"a line chart with {lines}",
        f"a line chart with {lines} rising and falling along an axis",
    ]


def pie_chart(sheet: Sheet) -> list[str]:
    count, axes = sheet.chance.randint(3, 6), sheet.chart()
    colours, shares = sheet.chance.sample(sorted(INKS.values()), count), sheet.chance.choice([None, "%d%%"])
    axes.pie(sheet.numbers.uniform(1, 6, count), labels=sheet.words(count).split(), colors=colours, autopct=shares)
    long = f"a pie chart divided into {NUMBERS[count]} slices of different colours with labels around it"
    return ["a pie chart", "a pie chart with several coloured slices", long]


def scatter_plot(sheet: Sheet) -> list[str]:
    x, noise = sheet.numbers.normal(size=(2, sheet.chance.randint(25, 300)))
    sheet.chart().scatter(x, x * sheet.chance.uniform(-2, 2) + noise, sheet.chance.uniform(8, 50), INKS[sheet.ink])
    long = f"a scatter plot with many small {sheet.ink} dots spread between two numbered axes"
    return ["a scatter plot", f"a scatter plot with many {sheet.ink} dots", long]


def histogram(sheet: Sheet) -> list[str]:
    values = sheet.numbers.gamma(sheet.chance.uniform(2, 20), size=900)
    sheet.chart().hist(values, sheet.chance.randint(12, 40), color=INKS[sheet.ink], edgecolor="white")
    long = f"a histogram with narrow {sheet.ink} bars that rise to a peak and fall away"
    return [f"a histogram with {sheet.ink} bars", f"a histogram with many narrow {sheet.ink} bars", long]


def table(sheet: Sheet) -> list[str]:
    rows, columns = sheet.chance.randint(4, 18), sheet.chance.randint(3, 6)
    cells = [[sheet.words(), *sheet.numbers.integers(0, 5000, columns - 1)] for _ in range(rows)]
    header, margin = (
        [sheet.chance.choice(["#dddddd", "#9cc3f0", "#b5dfb0", "white"])] * columns,
        sheet.chance.random() / 9,
    )
    labels, box = sheet.words(columns).split(), (margin, margin, 1 - 2 * margin, 1 - 2 * margin)
    sheet.page().table(
        cells, colLabels=labels, colColours=header, bbox=box, edges=sheet.chance.choice(["closed", "B"])
    )
    long = "a table with a header row above several rows of words and numbers"
    return ["a table of numbers", "a table with rows and columns of numbers", long]


def text_page(sheet: Sheet) -> list[str]:
    paper, size = sheet.chance.choice(["white", "white", "cream"]), sheet.chance.uniform(7, 15)
    sheet.figure.set_size_inches(5, sheet.chance.uniform(4, 7))
    axes = sheet.page({"white": "white", "cream": "#f3e9cf"}[paper])
    paragraphs = (". ".join(map(str.capitalize, sheet.chance.sample(sheet.sentences, 6))) for _ in range(6))
    text = "\n\n".join(textwrap.fill(paragraph, int(560 / size)) for paragraph in paragraphs)
    axes.text(0.08, 0.93, sheet.words(sheet.chance.randrange(4)), size=size * 1.5, weight="bold", family=sheet.font)
    axes.text(0.08, 0.89, text, size=size, va="top", family=sheet.font)
    long = f"a page of printed text with several paragraphs of black letters on {paper}"
    return ["a page of printed text", f"a page of printed text on a {paper} background", long]


def source_code(sheet: Sheet) -> list[str]:
    lines = inspect.getsource(sheet.chance.choice([json.decoder, json.encoder, inspect])).replace("$", "").splitlines()
    start, shade, count = sheet.chance.randrange(60, len(lines) - 40), sheet.chance.choice(["dark", "white"]), 30
    axes = sheet.page("#1e1e24" if shade == "dark" else "white")
    inks = ["#eeeeee", "#6cb6ff", "#e5c07b", "#98c379"] if shade == "dark" else ["black", "navy", "darkred", "green"]
    for row, line in enumerate(filter(None, lines[start : start + count])):
        axes.text(0.02, 0.95 - row / 26, line, size=9, family="monospace", color=sheet.chance.choice(inks))
    long = f"a screenshot of source code with indented lines of coloured text on a {shade} background"
    return ["a screenshot of source code", f"a screenshot of source code on a {shade} background", long]


def form(sheet: Sheet) -> list[str]:
    axes, count = sheet.page(sheet.chance.choice(["white", "#f2f4f7"])), sheet.chance.randint(3, 8)
    axes.text(0.08, 0.92, f"{sheet.words()} Form", size=18, weight="bold", family=sheet.font)
    for field, y in zip(sheet.chance.sample(FIELDS, count), np.linspace(0.8, 0.2, count), strict=True):
        axes.text(0.08, y, f"{field}:", size=11, family=sheet.font, va="center")
        axes.barh(y, 0.58, 0.055, 0.33, color="white", edgecolor="grey")
    if sheet.chance.random() < 0.6:
        axes.text(0.4, 0.06, "Submit", color="white", size=13, bbox={"boxstyle": "round", "color": INKS[sheet.ink]})
    long = "a blank form with a heading above a column of labels and empty boxes"
    return ["a blank form", "a blank form with several empty fields", long]


def flow_diagram(sheet: Sheet) -> list[str]:
    axes, rows = sheet.page(), np.linspace(0.88, 0.12, sheet.chance.randint(3, 5))
    box = {"boxstyle": sheet.chance.choice(["round,pad=0.7", "square,pad=0.7"]), "facecolor": (INKS[sheet.ink], 0.35)}
    levels = [[(x, y) for x in np.linspace(0, 1, sheet.chance.randint(3, 5))[1:-1]] for y in rows]
    flip = sheet.chance.choice([1, -1])
    for above, level in zip([[], *levels], levels, strict=False):
        for place in level:
            axes.text(*place[::flip], sheet.words(), ha="center", va="center", size=10, bbox=box)
            if above:
                arrow = {"arrowstyle": "-|>", "shrinkA": 18, "shrinkB": 18, "color": "black"}
                axes.annotate("", place[::flip], sheet.chance.choice(above)[::flip], arrowprops=arrow)
    long = "a flow diagram with labelled boxes joined by arrows on a white background"
    return ["a flow diagram", "a flow diagram with boxes and arrows", long]


def coast_map(sheet: Sheet) -> list[str]:
    height, land = sheet.terrain(), sheet.chance.choice(["#f4f0d8", "#cfe5b5", "#fdfbe9", "#e3cfa3"])
    is_land = height > np.quantile(height, sheet.chance.uniform(0.3, 0.6))
    axes = sheet.fill(is_land, cmap=ListedColormap(["#a9d3ee", land]))
    axes.contour(is_land[::-1], [0.5], extent=(0, 1, 0, 1), colors="#3a7fb0", linewidths=0.7)
    sheet.label(axes, sheet.chance.randint(4, 12))
    long = "a map of a ragged coastline with labelled places and pale blue sea"
    return ["a map of a coastline", "a map of a coastline with labelled places", long]


def region_map(sheet: Sheet) -> list[str]:
    cells = np.indices((200, 200)).transpose(1, 2, 0) + np.stack([sheet.terrain(), sheet.terrain()], -1) * 1.5
    regions = KDTree(sheet.numbers.uniform(0, 200, (sheet.chance.randint(12, 50), 2))).query(cells)[1]
    is_outside = np.linalg.norm(cells - cells.mean((0, 1)), axis=-1) > 88
    colours = sheet.chance.choice(["Pastel1", "Set3", "Blues", "YlOrRd", "Greens"])
    sheet.label(sheet.fill(np.ma.array(regions, mask=is_outside), cmap=colours), sheet.chance.randint(0, 8))
    long = "a map of an area divided into regions that are shaded in different colours"
    return ["a map of coloured regions", "a map with regions in different colours", long]


def street_map(sheet: Sheet) -> list[str]:
    axes = sheet.fill(sheet.terrain(), cmap=ListedColormap(["#aad3f0", *["#e9e5dd"] * 4, "#c4e6b4"]))
    slope = sheet.chance.uniform(-0.4, 0.4)
    for start in sheet.numbers.uniform(-0.2, 1.2, 22):
        colour, width = sheet.chance.choice([("white", 2.5)] * 5 + [("#f8cf6a", 5)])
        axes.plot([0, 1], [start, start + slope], [start, start - slope], [0, 1], color=colour, lw=width)
    sheet.label(axes, 10)
    long = "a street map with a grid of white roads and labels on a pale background"
    return ["a street map", "a street map with roads and labels", long]


def qr_code(sheet: Sheet) -> list[str]:
    modules = sheet.numbers.random((size := sheet.chance.choice([21, 25, 29, 37]), size)) < 0.5
    finder = np.isin(np.abs(np.indices((8, 8)) - 3).max(0), [0, 1, 3])
    modules[:8, :8], modules[:8, -8:], modules[-8:, :8] = finder, finder[:, ::-1], finder[::-1]
    sheet.fill(np.pad(modules, sheet.chance.randint(1, 9)), cmap="binary")
    long = "a black qr code with three squares in its corners on a white background"
    return ["a qr code", "a qr code on a white background", long]


def barcode(sheet: Sheet) -> list[str]:
    axes = sheet.fill(np.pad(np.tile(sheet.numbers.random(95) < 0.5, (45, 1)), 16), cmap="binary")
    axes.text(0.5, 0.1, sheet.numbers.integers(10**11, 10**12), size=22, ha="center", family="monospace")
    long = "a barcode with black vertical stripes above a row of digits on white"
    return ["a barcode", "a barcode with a row of digits", long]


def icon(sheet: Sheet) -> list[str]:
    name, paper = sheet.chance.choice(sorted(ICONS)), sheet.chance.choice(["white", "white", sheet.other_ink])
    size, axes = sheet.chance.uniform(150, 280), sheet.page(INKS.get(paper, paper))
    axes.text(0.5, 0.47, ICONS[name], size=size, color=INKS[sheet.ink], ha="center", va="center")
    thing = f"a {sheet.ink} {name}"
    long = f"a simple icon of {thing} in the middle of a plain {paper} background"
    return [f"an icon of a {name}", f"an icon of {thing} on {paper}", long]


def logo(sheet: Sheet) -> list[str]:
    axes, mark = sheet.page(), sheet.chance.choice("●▲◆◉✦❖")
    axes.text(0.5, 0.62, mark, size=110, color=INKS[sheet.other_ink], ha="center", va="center")
    word = sheet.chance.choice([word for word in sheet.words(30).split() if len(word) > 3])[:8]
    axes.text(0.5, 0.25, word, size=48, color=INKS[sheet.ink], ha="center", weight="bold", family=sheet.font)
    long = f"a logo with a {sheet.other_ink} symbol above {sheet.ink} lettering on a white background"
    return [f"a logo with {sheet.ink} lettering", f"a logo with {sheet.ink} lettering and a symbol", long]


def flag(sheet: Sheet) -> list[str]:
    inks = [sheet.ink, "white", sheet.other_ink]
    way, stripes = sheet.chance.choice([("horizontal", [[0], [1], [2]]), ("vertical", [[0, 1, 2]])])
    sheet.fill(np.array(stripes), cmap=ListedColormap([INKS.get(ink, ink) for ink in inks]), interpolation="none")
    colours = f"{sheet.ink} white and {sheet.other_ink}"
    long = f"a flag with three {way} stripes of equal width in {colours}"
    return ["a flag with three stripes", f"a flag with {colours} stripes", long]


def plain_colour(sheet: Sheet) -> list[str]:
    colour = sheet.chance.choice(["white", "black", sheet.ink, sheet.ink, sheet.ink])
    sheet.page(INKS.get(colour, colour))
    long = f"a plain {colour} image that is filled with one colour and shows nothing else"
    return [f"a plain {colour} image", f"a plain {colour} image with nothing in it", long]


def gradient(sheet: Sheet) -> list[str]:
    slopes = sheet.numbers.normal(size=(2, 1, 1))
    colours = LinearSegmentedColormap.from_list("", [INKS[sheet.ink], INKS[sheet.other_ink]])
    sheet.fill((np.indices((99, 99)) * slopes).sum(0), cmap=colours)
    both = " and ".join(sorted([sheet.ink, sheet.other_ink]))
    long = f"a smooth gradient in which {both} blend into each other across the image"
    return ["a colour gradient", f"a smooth gradient of {both}", long]


def noise(sheet: Sheet) -> list[str]:
    size, (kind, channels) = sheet.chance.randint(60, 400), sheet.chance.choice([("grey", 1), ("coloured", 3)])
    sheet.fill(sheet.numbers.random((size, size, channels)), cmap="gray", interpolation="nearest")
    long = f"a pattern of random {kind} noise with tiny specks that fill the whole image"
    return [f"random {kind} noise", f"a pattern of random {kind} noise specks", long]


COUNTS: dict[Callable[[Sheet], list[str]], int] = {
    **dict.fromkeys([bar_chart, line_chart, text_page, flow_diagram, plain_colour], 36),
    **dict.fromkeys([pie_chart, scatter_plot, table, source_code, form, coast_map, region_map, logo], 24),
    **dict.fromkeys([histogram, street_map, qr_code, barcode, flag, gradient, noise], 14),
    icon: 70,
}


def drawn_pictures(sentences: Sequence[str], seed: int = 0) -> Iterator[tuple[str, Image.Image, list[str]]]:
    """Each picture with a name and its captions. Its text is taken from the `sentences`."""
    kinds = (draw for draw, count in COUNTS.items() for _ in range(count))
    for number, draw in enumerate(kinds):
        sheet = Sheet(seed + number, sentences)
        captions = draw(sheet)
        yield f"{draw.__name__}-{number}", sheet.picture(), captions
