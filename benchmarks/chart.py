"""Draw the main tables of a report of `benchmarks.run` as one bar chart.

Usage: python -m benchmarks.chart REPORT.md CHART.png
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

_PANEL_TITLE_BY_TABLE_TITLE = {
    "Shuffled tiles per second": "Shuffled tiles",
    "Random crops per second": "Random crops",
    "Shuffled tiles per second, lz4": "An lz4 store",
    "Tiles per second, cold page cache": "A cold page cache",
    "Tiles per second over HTTP": "Over HTTP",
    "Tiles per second from S3, first epoch": "From S3, first epoch",
}
_LIMIT_LABEL_PREFIXES = ("A bare cast", "numcodecs", "Bare", "The disk", "The server")
_GEOLOAD_COLOR = "#1668b3"
_PEER_COLOR = "#e08a1e"
_LIMIT_COLOR = "#b0b0b0"


def parse_tables(report):
    """Return the rows of cells of each Markdown table, by the title of its first column."""
    rows_by_title = {}
    for paragraph in report.replace("`", "").split("\n\n"):
        if paragraph.startswith("| "):
            header, _, *rows = (line.strip("| ").split(" | ") for line in paragraph.strip().splitlines())
            rows_by_title[header[0]] = rows
    return rows_by_title


def get_bar_color(label):
    if label.startswith("Tile"):
        return _GEOLOAD_COLOR
    return _LIMIT_COLOR if label.startswith(_LIMIT_LABEL_PREFIXES) else _PEER_COLOR


def draw_panel(panel, title, rows):
    """Draw a bar for each row, whose first cells are a label and a median."""
    labels = [label for label, *_ in rows]
    median_texts = [median for _, median, *_ in rows]
    medians = [float(text.replace(",", "")) for text in median_texts]
    bars = panel.barh(labels, medians, color=[get_bar_color(label) for label in labels])
    panel.bar_label(bars, median_texts, padding=3)
    panel.set_title(title, loc="left", fontsize=11, fontweight="bold")
    panel.set_ylim(len(rows) - 0.3, -0.7)
    panel.margins(x=0.1)
    panel.tick_params(length=0)
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def main():
    report_path, chart_path = sys.argv[1:]
    tables = parse_tables(Path(report_path).read_text())
    rows_by_title = {title: tables[key] for key, title in _PANEL_TITLE_BY_TABLE_TITLE.items() if key in tables}
    heights = [len(rows) + 0.4 for rows in rows_by_title.values()]
    figure = Figure((9, 0.22 * sum(heights) + 0.35 * len(heights) + 0.9), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False).ravel()
    for panel, (title, rows) in zip(panels, rows_by_title.items(), strict=True):
        draw_panel(panel, title, rows)
    panels[-1].set_xlabel("Normalized tiles per second. Blue: geoload. Orange: tuned peers. Gray: limits.")
    figure.savefig(chart_path, dpi=100)


if __name__ == "__main__":
    main()
