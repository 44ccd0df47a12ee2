"""How often `usual` errs on seeded daily series: a good day that fails, and a day with half its rows that would pass."""

import math
import random
from dataclasses import dataclass
from datetime import date, timedelta

from benchmarks.measuring import size
from querylane_tui.core.gates.usual_range import DAYS_REMEMBERED, usual_range

DAYS = 200
EARLY_DAYS = 21


@dataclass(frozen=True)
class Shape:
    name: str
    noise: float
    growth: float = 0
    weekend: float = 1


SHAPES = (
    Shape("steady, 5% noise", 0.05),
    Shape("growing 0.5% a day, weekends at 40%, 5% noise", 0.05, 0.005, 0.4),
    Shape("shrinking 0.5% a day, weekends at 180%, 5% noise", 0.05, -0.005, 1.8),
    Shape("growing 0.3% a day, weekends at 50%, 10% noise", 0.1, 0.003, 0.5),
    Shape("empty weekends, 3% noise", 0.03, 0, 0),
)


@dataclass
class Tally:
    days: int = 0
    false_alarms: int = 0
    misses: int = 0

    def __str__(self):
        return f"{self.false_alarms / self.days:.2%} false alarms, {self.misses / self.days:.1%} misses"


def series(shape, seed):
    chance = random.Random(seed)
    start = date(2026, 1, 1) + timedelta(chance.randrange(7))
    rhythm = [1.0] * 7
    if shape.weekend != 1:
        rhythm = [chance.uniform(0.9, 1.1) * (shape.weekend if weekday > 4 else 1) for weekday in range(7)]
    for number in range(DAYS):
        day = start + timedelta(number)
        level = 10_000 * (1 + shape.growth) ** number * rhythm[day.weekday()]
        yield day, round(level * math.exp(chance.gauss(0, shape.noise)))


def mistakes(shape, seeds):
    """The tallies of the first three weeks, and of the days after. As in a job, a day that fails isn't learnt."""
    early, settled = Tally(), Tally()
    for seed in seeds:
        points = []
        for number, (day, value) in enumerate(series(shape, seed)):
            usual = usual_range(points[-DAYS_REMEMBERED:], day)
            if usual:
                tally = early if number < EARLY_DAYS else settled
                tally.days += 1
                tally.false_alarms += value not in usual
                tally.misses += value > 0 and value / 2 in usual
            if usual is None or value in usual:
                points.append((day, value))
    return early, settled


def main(folder):
    for shape in SHAPES:
        early, settled = mistakes(shape, range(1000, 1000 + size(100, 1)))
        print(f"  {shape.name}: {settled}; in weeks 2 and 3, {early}", flush=True)
