"""etl beside Flink as an SVG bar chart. It paints its own background, so it reads on any page."""

from html import escape

from .plan import PLAN
from .report import CONTENDER_TITLES, quantity
from .results import Results
from .rig import FLINK, REDIS_CONTENDERS

PANELS = {
    "rate": "Records a second (more is better)",
    "cpu_us": "CPU per record (less is better)",
    "peak_mib": "Peak memory (less is better)",
}
MARGIN, LABEL_WIDTH, PANEL_WIDTH, BAR_WIDTH = 20, 240, 240, 150
ROW, GAP, TOP = 18, 14, 84
WIDTH = 2 * MARGIN + LABEL_WIDTH + len(PANELS) * PANEL_WIDTH

STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600; font-size: 12px } .value { font-size: 12px } .paper { fill: #ffffff }
.etl { fill: #0969da } .flink { fill: #d4760a } .flink-common { fill: #8250df } .ceiling { fill: #818b98 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 }
  .etl { fill: #58a6ff } .flink { fill: #f0a04b } .flink-common { fill: #bc8cff }
}
"""


def svg(results: Results) -> str:
    jobs = {
        measurement.title: bars
        for measurement in PLAN
        if FLINK in measurement.contenders
        and (
            bars := {
                c: m for c in measurement.contenders if "rate" in (m := results.medians(measurement.name, c))
            }
        )
    }
    rows = [medians for bars in jobs.values() for medians in bars.values()]
    longest = {metric: max((row.get(metric, 0) for row in rows), default=0) for metric in PANELS}
    lefts = {metric: MARGIN + LABEL_WIDTH + index * PANEL_WIDTH for index, metric in enumerate(PANELS)}

    shapes = _legend() + [_text(lefts[metric], TOP - 12, title, "title") for metric, title in PANELS.items()]
    y = TOP
    for title, bars in jobs.items():
        shapes.append(_text(MARGIN, y + 12, title, "job"))
        for contender, medians in bars.items():
            for metric in (metric for metric in PANELS if metric in medians):
                length = max(1, round(BAR_WIDTH * medians[metric] / longest[metric]))
                shapes.append(_bar(lefts[metric], y, length, contender))
                shapes.append(
                    _text(lefts[metric] + length + 6, y + 12, quantity(metric, medians[metric]), "value")
                )
            y += ROW
        y += GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" role="img">',
            "<title>Throughput, CPU and memory of etl and Flink, job by job</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="paper" width="{WIDTH}" height="{y}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _legend() -> list[str]:
    shapes, x = [], MARGIN
    for contender in REDIS_CONTENDERS:
        title = CONTENDER_TITLES[contender]
        shapes += [_bar(x, MARGIN, 15, contender), _text(x + 21, MARGIN + 12, title, "legend")]
        x += 50 + 7 * len(title)
    return shapes


def _bar(x: int, y: int, length: int, contender: str) -> str:
    return f'<rect class="{contender}" x="{x}" y="{y}" width="{length}" height="{ROW - 3}" rx="2"/>'


def _text(x: int, y: int, text: str, style: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(text)}</text>'
