"""A run, in words."""

from collections.abc import Iterator

import click

from querylane_tui.cli.output import coloured
from querylane_tui.core.wording import STATUS_SYMBOLS, counted, duration, inert, local_time
from querylane_tui.store.records import NodeReport, Row, Run, to_json

_LONGEST_SAMPLE = 200


def print_run(run: Run) -> None:
    width = max(map(len, run.nodes), default=0)
    for name, report in run.nodes.items():
        click.echo(node_line(name.ljust(width), report))
        for line in _details(report):
            click.echo(f"    {line}")
    if run.status == "stopped":
        click.echo(f"\n{coloured('Failed checks', 'failed')}")
        for name, report in run.nodes.items():
            for check in report.checks:
                if check.stops:
                    click.echo(inert(f"  {name}: {check.summary}"))
                    for sample in _samples(check.samples):
                        click.echo(f"    {sample}")
    rejected = [name for name, report in run.nodes.items() if report.status == "failed" and report.outputs]
    if rejected:
        outputs = run.nodes[rejected[0]].main_outputs
        if len(outputs) == 1:
            target = rejected[0]
        else:
            target = f"{rejected[0]}.{outputs[0]}"
        click.echo(f"\nThe rejected rows: querylane-tui show {run.job} {target} --run {run.id}")
    if any(check.can_be_accepted for each in run.nodes.values() for check in each.checks):
        click.echo(f"If the change is right: querylane-tui run {run.job} --env {run.environment} --accept")
    if run.error:
        click.echo(inert(run.error, lines=True))
    facts = [f"Warnings: {run.warnings}", run.environment, local_time(run.started_at)]
    facts += [] if run.seconds is None else [duration(run.seconds)]
    title = f"{'Debug run' if run.debug else 'Run'} {run.id} of {run.job}"
    click.echo(("\n" if run.nodes else "Nothing needed running.\n" * (run.status == "success")), nl=False)
    click.echo(f"{title}: {coloured(run.status, run.status)} · {' · '.join(facts)}")


def node_line(name: str, report: NodeReport) -> str:
    facts = [
        counted(output.rows, "row") + (f" in {output_name}" * (len(report.outputs) > 1))
        for output_name, output in report.outputs.items()
    ]
    facts += [duration(report.seconds)] if report.started_at else []
    facts += [coloured(counted(report.warnings, "warning"), "warning")] if report.warnings else []
    symbol = coloured(STATUS_SYMBOLS[report.status], report.status)
    status = coloured(report.status.ljust(9), report.status)
    return f"{symbol} {name}  {status} {' · '.join(facts)}".rstrip()


def _details(report: NodeReport) -> Iterator[str]:
    said = []

    def line(level: str, text: str) -> str:
        said.append(text)
        return f"{coloured(level.ljust(7), level)}  " + inert(text, lines=True).replace("\n", "\n" + " " * 13)

    yield from (line("note", note) for note in report.notes)
    yield from (line(message.level, message.message) for message in report.messages)
    if report.messages_omitted:
        yield f"… and {report.messages_omitted} more"
    for test in report.tests:
        if test.failing_rows:
            yield line(test.level, test.summary)
            yield from (f"{'':9}{sample}" for sample in _samples(test.samples[:2]))
    for check in report.checks:
        if not check.passed:
            yield line(check.level, check.summary)
            yield from (f"{'':9}{sample}" for sample in _samples([] if check.stops else check.samples[:2]))
    if report.error is not None and report.error not in said:
        yield line("error", report.error)


def _samples(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        text = to_json(row).decode()
        yield inert(text if len(text) <= _LONGEST_SAMPLE else text[:_LONGEST_SAMPLE] + "…")
