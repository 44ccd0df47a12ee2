"""A run, in words."""

import shlex
from collections.abc import Iterator, Sequence

import click

from querylane_tui.cli.output import coloured
from querylane_tui.core.run.events import BackfillFinished
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.wording import STATUS_SYMBOLS, counted, duration, inert, local_time
from querylane_tui.store.records import NodeReport, Row, Run, to_json

_LONGEST_SAMPLE = 200


def options_to_repeat(request: RunRequest) -> list[str]:
    """Returns those without which a run that is advised would read other rows, or write them."""
    options = ["--from", request.lender] if request.lender else []
    options += (f"--var={name}={value}" for name, value in request.variables.items())
    flags = {"--reset": request.reset, "--again": request.again, "--requeue": request.requeue}
    if any(flags.values()):
        options += (word for selection in request.select for word in ("-s", selection))
        options += (flag for flag, is_given in flags.items() if is_given)
    return options


def print_run(run: Run, options: Sequence[str] = (), *, with_verdict: bool = True) -> None:
    width = max(map(len, run.nodes), default=0)
    for name, report in run.nodes.items():
        click.echo(_node_line(name.ljust(width), report))
        for line in _details(report):
            click.echo(f"    {line}")
    if run.status == "stopped":
        _print_failed_checks(run)
    _print_next_steps(run, options)
    if run.error:
        click.echo(inert(run.error, lines=True))
    if run.nodes:
        click.echo()
    elif run.status == "success":
        click.echo("Nothing needed running.")
    if with_verdict:
        click.echo(verdict(run))


def print_backfill(runs: Sequence[Run], end: BackfillFinished) -> None:
    """Prints a line for each day that succeeded, and all of the one that didn't."""
    for run in runs:
        if run.status == "success":
            changes = [
                f"{name}: {report.kept.summary}" for name, report in run.nodes.items() if report.kept is not None
            ]
            warnings = [coloured(counted(run.warnings, "warning"), "warning")] if run.warnings else []
            click.echo(" · ".join([f"{coloured('✓', 'success')} {run.run_date}  run {run.id}", *changes, *warnings]))
        else:
            click.echo(f"\n{run.run_date}")
            print_run(run)
    click.echo(f"\n{end.summary}" if runs else end.summary)
    if end.remaining:
        click.echo("Repeat the command to go on from there. If it had --again or --reset, leave that out.")
    elif not runs:
        click.echo("To run them once more, add --again.")


def _print_failed_checks(run: Run) -> None:
    click.echo(f"\n{coloured('Failed checks', 'failed')}")
    for name, report in run.nodes.items():
        for check in report.checks:
            if check.stops:
                click.echo(inert(f"  {name}: {check.summary}"))
                for sample in _samples(check.samples):
                    click.echo(f"    {sample}")


def _print_next_steps(run: Run, options: Sequence[str]) -> None:
    rejected = [name for name, report in run.nodes.items() if report.status == "failed" and report.outputs]
    if rejected:
        target = rejected[0]
        outputs = run.nodes[target].main_outputs
        if len(outputs) != 1:
            target += f".{outputs[0]}"
        click.echo(f"\nThe rejected rows: querylane-tui show {run.job} {target} --run {run.id}")
    if any(check.can_be_accepted for each in run.nodes.values() for check in each.checks):
        day = ["--date", str(run.run_date)] if run.is_for_another_day else []
        words = ["run", run.job, "--env", run.environment, *day, *options, "--accept"]
        click.echo(f"If the change is right: querylane-tui {shlex.join(words)}")


def verdict(run: Run) -> str:
    facts = [coloured(run.status, run.status), f"Warnings: {run.warnings}", run.environment, local_time(run.started_at)]
    if run.is_for_another_day:
        facts.insert(2, f"for {run.run_date}")
    if run.seconds is not None:
        facts.append(duration(run.seconds))
    kind = "Debug run" if run.debug else "Run"
    return f"{kind} {run.id} of {run.job}: {' · '.join(facts)}"


def _node_line(name: str, report: NodeReport) -> str:
    facts = []
    outputs = {name: output for name, output in report.outputs.items() if not output.is_new_rows}
    for output_name, output in outputs.items():
        rows = counted(output.rows, "row")
        if len(outputs) > 1:
            rows += f" in {output_name}"
        facts.append(rows)
    if report.change is not None:
        facts.append(report.change.summary)
    if report.reused:
        facts.append("reused")
    elif report.started_at:
        facts.append(duration(report.seconds))
    if report.warnings:
        facts.append(coloured(counted(report.warnings, "warning"), "warning"))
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
            # The samples of a check that stopped the run are printed under "Failed checks".
            if not check.stops:
                yield from (f"{'':9}{sample}" for sample in _samples(check.samples[:2]))
    if report.error is not None and report.error not in said:
        yield line("error", report.error)
    for choice in report.choices:
        yield line("safe" if choice.safe else "choice", choice.effect)
        if choice.command:
            yield f"{'':11}{inert(shlex.join(['querylane-tui', *choice.command]))}"


def _samples(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        text = to_json(row).decode()
        if len(text) > _LONGEST_SAMPLE:
            text = text[:_LONGEST_SAMPLE] + "…"
        yield inert(text)
