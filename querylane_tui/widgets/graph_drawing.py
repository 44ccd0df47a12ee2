"""Lays out a job's graph from left to right: a box for each node, and arrows that pass between the boxes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from rich.cells import cell_len

_WIDEST_NAME = 24
_NARROWEST_BOX = 11
# By which sides a cell joins, in alphabetical order: down, left, right, up.
_JOINS = {
    "du": "│",
    "lr": "─",
    "ru": "╰",
    "lu": "╯",
    "dr": "╭",
    "dl": "╮",
    "dru": "├",
    "dlu": "┤",
    "lru": "┴",
    "dlr": "┬",
    "dlru": "┼",
}


@dataclass
class Box:
    name: str
    layer: int
    x: int
    y: int
    """The row of its name. Its borders are in the rows above and below."""
    width: int


@dataclass(eq=False)
class _Stop:
    """A node in its layer, or a place at which its line passes through a later one."""

    name: str
    is_node: bool
    before: list["_Stop"] = field(default_factory=list)
    after: list["_Stop"] = field(default_factory=list)
    y: int = 0


class GraphDrawing:
    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """`parents` has the nodes in run order."""
        self.boxes: dict[str, Box] = {}
        self.width = 0
        self.height = 0
        self._sides: dict[int, dict[int, dict[str, set[str]]]] = defaultdict(lambda: defaultdict(dict))
        """By row and column, the sides that each node's line joins there."""
        self._arrows: dict[int, set[int]] = defaultdict(set)
        layers = _layers(parents)
        for number, layer in enumerate(layers):
            _place(layer, layers[number - 1] if number else [])
        for number, layer in enumerate(layers):
            self._draw_layer(number, layer)

    def lines_in(self, y: int, columns: range) -> dict[int, tuple[str, set[str]]]:
        """Returns, by column, each character of a row's lines, and the nodes that they come from."""
        found = {}
        row = self._sides.get(y, {})
        for x in columns:
            if x in row:
                found[x] = "▶" if x in self._arrows[y] else _character(list(row[x].values())), set(row[x])
        return found

    def _draw_layer(self, number: int, layer: Sequence[_Stop]) -> None:
        left = self.width
        widths = {stop.name: _width_of(stop.name) for stop in layer if stop.is_node}
        channel = left + max(widths.values())
        tracks = _tracks([stop for stop in layer if stop.after])
        self.width = channel
        if any(stop.after for stop in layer):
            self.width += 3 + 2 * len(set(tracks.values()))
        for stop in layer:
            self.height = max(self.height, stop.y + 2)
            start = left
            if stop.is_node:
                self.boxes[stop.name] = Box(stop.name, number, left, stop.y, widths[stop.name])
                start += widths[stop.name]
            turn = channel + 1 + 2 * tracks.get(stop, 0)
            for target in stop.after:
                self._connect(stop, start, turn, target)

    def _connect(self, stop: _Stop, start: int, turn: int, target: _Stop) -> None:
        def join(x: int, y: int, sides: str) -> None:
            self._sides[y][x].setdefault(stop.name, set()).update(sides)

        for x in range(start, turn):
            join(x, stop.y, "lr")
        join(turn, stop.y, "l")
        for y in range(min(stop.y, target.y), max(stop.y, target.y)):
            join(turn, y, "d")
            join(turn, y + 1, "u")
        join(turn, target.y, "r")
        for x in range(turn + 1, self.width):
            join(x, target.y, "lr")
        if target.is_node:
            self._arrows[target.y].add(self.width - 1)


def _width_of(name: str) -> int:
    return max(min(cell_len(name), _WIDEST_NAME) + 5, _NARROWEST_BOX)


def _character(lines: Sequence[set[str]]) -> str:
    # A line that only passes by crosses over the other, without joining it.
    if {"d", "u"} in lines and len(lines) > 1:
        return "│"
    return _JOINS["".join(sorted(set().union(*lines)))]


def _layers(parents: Mapping[str, Sequence[str]]) -> list[list[_Stop]]:
    layers: list[list[_Stop]] = []
    paths: dict[str, dict[int, _Stop]] = {}
    for name, every in parents.items():
        # A parent that comes later closes a circle, which the job reports.
        above = [paths[parent] for parent in every if parent in paths]
        number = max((next(iter(path)) + 1 for path in above), default=0)
        if number == len(layers):
            layers.append([])
        node = _Stop(name, is_node=True)
        layers[number].append(node)
        paths[name] = {number: node}
        for path in above:
            for passed in range(next(reversed(path)) + 1, number):
                path[passed] = _Stop(path[passed - 1].name, is_node=False)
                layers[passed].append(path[passed])
                _link(path[passed - 1], path[passed])
            _link(path[number - 1], node)
    return layers


def _link(stop: _Stop, target: _Stop) -> None:
    stop.after.append(target)
    target.before.append(stop)


def _place(layer: list[_Stop], previous: Sequence[_Stop]) -> None:
    """Gives each stop a row, as near to what it reads as those above it allow."""
    leaving = {stop.y: stop for stop in previous if stop.after}
    layer.sort(key=lambda stop: sum(each.y for each in stop.before) / max(len(stop.before), 1))
    free = 0
    for stop in layer:
        border = int(stop.is_node)
        stop.y = max(free + border, min((each.y for each in stop.before), default=0))
        # An arrow mustn't arrive in a row in which an unrelated line sets out.
        while stop.y in leaving and leaving[stop.y] not in stop.before:
            stop.y += 1
        free = stop.y + border + 1


def _tracks(stops: Sequence[_Stop]) -> dict[_Stop, int]:
    """Gives each line that changes rows a column of its own to do that in."""
    turning = [stop for stop in stops if any(target.y != stop.y for target in stop.after)]
    by_row = {stop.y: stop for stop in turning}
    # A line must branch before another joins its row, or the other would seem to branch too.
    on_its_left = {stop: {by_row[each.y] for each in stop.after if each.y in by_row} - {stop} for stop in turning}
    try:
        order = list(TopologicalSorter(on_its_left).static_order())
    except CycleError:
        order = turning
    tracks: dict[_Stop, int] = {}
    taken: dict[int, set[int]] = defaultdict(set)
    for stop in order:
        ends = [stop.y, *(target.y for target in stop.after)]
        rows = set(range(min(ends), max(ends) + 1))
        track = max((tracks[each] + 1 for each in on_its_left[stop] if each in tracks), default=0)
        while taken[track] & rows:
            track += 1
        taken[track] |= rows
        tracks[stop] = track
    return tracks
