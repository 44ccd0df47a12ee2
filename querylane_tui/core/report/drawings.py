"""The shapes of a report's graphs and trends. The template turns them into SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from querylane_tui.core.analysis.trends import Trend
from querylane_tui.core.report.gathering import JobSection, NodeSection

BOX_HEIGHT = 30
_LONGEST_LABEL = 24
_LETTER_WIDTH = 8
_ROW_HEIGHT = 44
_GAP = 44
_BAR_STEP = 8
TREND_HEIGHT = 24


@dataclass
class Box:
    name: str
    label: str
    state: str
    layer: int
    x: int = 0
    y: int = 0
    width: int = 0


class Graph(NamedTuple):
    boxes: list[Box]
    lines: list[str]
    """Each arrow's SVG path."""
    width: int
    height: int


def graph_of(sections: Sequence[JobSection] | Sequence[NodeSection]) -> Graph:
    """Lays out jobs or nodes, which are in run order, from left to right. A parent that isn't among them gets a box too."""
    parents = {section.name: section.parents for section in sections}
    states = {section.name: section.state for section in sections}
    boxes: dict[str, Box] = {}
    for name, above in parents.items():
        for parent in (each for each in above if each not in parents):
            boxes.setdefault(parent, Box(parent, _label(parent), "elsewhere", 0))
        layer = max((boxes[parent].layer + 1 for parent in above if parent in boxes), default=0)
        boxes[name] = Box(name, _label(name), states[name], layer)
    layers: dict[int, list[Box]] = {}
    for box in boxes.values():
        layers.setdefault(box.layer, []).append(box)
    left = 1
    for _, layer_boxes in sorted(layers.items()):
        width = max(len(box.label) for box in layer_boxes) * _LETTER_WIDTH + 40
        layer_boxes.sort(key=lambda box: _level_of(parents.get(box.name, ()), boxes))
        for row, box in enumerate(layer_boxes):
            box.x = left
            box.y = 1 + row * _ROW_HEIGHT
            box.width = width
        left += width + _GAP
    lines = [
        _arrow(boxes[parent], boxes[name])
        for name, above in parents.items()
        for parent in above
        if boxes[parent].layer < boxes[name].layer
    ]
    height = max((box.y for box in boxes.values()), default=0) + _ROW_HEIGHT
    return Graph(list(boxes.values()), lines, left - _GAP + 1, height)


def _label(name: str) -> str:
    if len(name) > _LONGEST_LABEL:
        return name[: _LONGEST_LABEL - 1] + "…"
    return name


def _level_of(parents: Sequence[str], boxes: Mapping[str, Box]) -> float:
    return sum(boxes[parent].y for parent in parents) / max(len(parents), 1)


def _arrow(source: Box, target: Box) -> str:
    """An arrow that passes a layer goes through the gap between two rows, where no box hides it."""
    x = source.x + source.width
    y = source.y + BOX_HEIGHT // 2
    path = f"M{x} {y}"
    bend = _GAP // 2
    if target.layer > source.layer + 1:
        lane = source.y + (BOX_HEIGHT + _ROW_HEIGHT) // 2
        path += f"C{x + bend} {y} {x + bend} {lane} {x + _GAP} {lane}H{target.x - _GAP}"
        x = target.x - _GAP
        y = lane
    end = target.y + BOX_HEIGHT // 2
    return f"{path}C{x + bend} {y} {x + bend} {end} {target.x - 6} {end}"


class Bar(NamedTuple):
    x: int
    y: int
    height: int
    has_passed: bool


class Sparkline(NamedTuple):
    bars: list[Bar]
    bands: list[Bar]
    """For a `usual` check, the range that each run had."""
    width: int


def sparkline_of(trend: Trend) -> Sparkline:
    width = len(trend.points) * _BAR_STEP
    if any(trend.measurements):
        return _measured(trend, width)
    most = max(value for value, _ in trend.points) or 1
    bars = []
    for position, (value, passed) in enumerate(trend.points):
        height = max(round(value / most * TREND_HEIGHT), 2)
        if not passed:  # a failure is never as low as a pass, so that it shows in print without colour
            height = max(height, TREND_HEIGHT // 2) if value else TREND_HEIGHT
        bars.append(Bar(position * _BAR_STEP, TREND_HEIGHT - height, height, passed))
    return Sparkline(bars, [], width)


def _measured(trend: Trend, width: int) -> Sparkline:
    values = [
        value / 2  # in halves, since the distance between the widest doubles would overflow
        for each in filter(None, trend.measurements)
        for value in (each.value, each.low, each.high)
        if value is not None
    ]
    top = max(values)
    spread = (top - min(values)) or 1

    def y_of(value: float) -> int:
        return round((top - value / 2) / spread * (TREND_HEIGHT - 3))

    bars = []
    bands = []
    for position, (measurement, (_, passed)) in enumerate(zip(trend.measurements, trend.points, strict=True)):
        if measurement is None:
            continue
        x = position * _BAR_STEP
        bars.append(Bar(x, y_of(measurement.value), 3, passed))
        if measurement.low is not None and measurement.high is not None:
            bands.append(Bar(x, y_of(measurement.high), y_of(measurement.low) - y_of(measurement.high) + 3, True))
    return Sparkline(bars, bands, width)
