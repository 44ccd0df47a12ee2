import sys
from contextlib import closing
from pathlib import Path

import click

from querylane_tui.cli.options import current_project, environment_option, folder_option
from querylane_tui.cli.rows import TABLE_ROWS, deliver, format_for, output_options, refuse_overwriting_an_input
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import inert


@click.command("sql", short_help="Query the published results.", context_settings={"ignore_unknown_options": True})
@click.argument("query")
@output_options
@environment_option
@folder_option
def command(
    query: str,
    format: str | None,
    output: Path | None,
    limit: int | None,
    formulas: str | None,
    as_json: bool,
    environment: str | None,
) -> None:
    """Run a read-only QUERY, or - to read it from stdin.

    A published result is job.node or job.node_output, and a database's table is connection.table or
    connection.schema.table.

    \b
    Examples:
      querylane-tui sql "SELECT status, count(*) FROM orders.orders GROUP BY ALL"
      querylane-tui sql "FROM orders.paid WHERE amount > 100" -o large.parquet
    """
    from querylane_tui.core.project.results import Results
    from querylane_tui.core.queries.published import answer_to
    from querylane_tui.store.state import Store

    format = format_for(format, output, as_json=as_json)
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    if any("\ud800" <= character <= "\udfff" for character in query):
        raise click.UsageError("The query isn't UTF-8 text.")
    first_rows = limit
    if format == "table":
        # One row more tells whether there are any more.
        first_rows = 1 + (TABLE_ROWS if limit is None else limit)
    project = current_project()
    refuse_overwriting_an_input(project, output)
    try:
        with (
            Store(project.root) as store,
            answer_to(query, project.environment(environment), store, first_rows) as answer,
        ):
            for caution in answer.cautions:
                click.echo(inert(caution), err=True)
            with closing(Results(store.results, project).browse(answer.stored)) as table:
                deliver(table, format, output, limit, formulas, has_more=answer.is_partial)
    except NodeError as error:
        if error.line and "\n" in query.strip():
            raise NodeError(f"Line {error.line}: {error}") from error
        raise
