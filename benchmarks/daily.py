"""A night's load beside a long past."""

from itertools import count

from benchmarks.connectors import project
from benchmarks.measuring import COMMAND, alternate, process, report, size


def main(folder):
    nodes = {"files": {"template": "read_file", "params": {"path": {"path": "in/*.csv", "only": "new"}}}}
    numbers = count()

    def arrive(home):
        number = next(numbers)
        (home / f"in/{number:06}.csv").write_text("id,amount\n" + f"{number},2.50\n" * 100)

    def tonight(home, *, alone):
        def measure():
            for path in home.glob("in/*") if alone else ():
                path.unlink()
            arrive(home)
            return process(COMMAND, "run", "bench", cwd=home)()

        (home / "in").mkdir()
        return measure

    busy, fresh = project(folder / "busy", nodes), project(folder / "fresh", nodes)
    measurements = {"busy": tonight(busy, alone=False), "fresh": tonight(fresh, alone=True)}
    for _ in range(size(10_000, 10)):
        arrive(busy)
    print(f"  loading 10,000 files at once: {process(COMMAND, 'run', 'bench', cwd=busy)():.1f} s")
    times = alternate(measurements, 9)
    report("one new file after 10,000", times["busy"], times["fresh"], "that file alone", 2)
