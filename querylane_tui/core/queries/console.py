"""A query over published results and the tables of connections."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.folder import LocalFolder
from querylane_tui.core.connectors.formats.registry import can_be_read
from querylane_tui.core.connectors.resource_settings import FileSettings, TableSettings
from querylane_tui.core.connectors.resources import DatabaseTable, Resource, SourceFiles
from querylane_tui.core.engines.base import Operator, SessionScope, StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import NodeError, Place, unknown
from querylane_tui.core.project.arguments import built_in_value
from querylane_tui.core.project.project import Environment
from querylane_tui.core.queries.answer import NO_RUN, Answer
from querylane_tui.core.queries.catalog import Catalog, PublishedTable
from querylane_tui.core.queries.files import data_files
from querylane_tui.core.queries.question import Question, limited
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.macros import Macro, calls_in
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.sql.scanner import Token, scan
from querylane_tui.core.sql.script import BARE_OUTPUT, Block, Script
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.core.sql.structure import Cursor, part_at, statement_at, statements_in
from querylane_tui.store.records import Basis, Execution, NodeReport, now
from querylane_tui.store.state import Store

_ON_A_CONNECTION = re.compile(r"--+\s*@on\b\s*(.*?)\s*")
TablePath = tuple[str, ...]


@dataclass(frozen=True)
class ConsoleQuery:
    """One statement, or the part of it that the user has picked."""

    tokens: Sequence[Token]
    title: str = ""
    connection: str | None = None
    """The connection that runs it in its own dialect, if a line `-- @on NAME` says so."""

    @classmethod
    def at(cls, text: str, cursor: Cursor, *, takes_ctes: bool = True) -> "ConsoleQuery":
        """Returns the selection, or else the CTE or the statement under the cursor. Raises NodeError."""
        statement = statement_at(list(scan(text)), cursor.start)
        if not statement:
            raise NodeError("There is no query yet. Try: FROM job.node")
        comments = (_ON_A_CONNECTION.fullmatch(token.text) for token in statement if token.kind == "comment")
        connection = next((match[1] for match in comments if match), None)
        if connection is not None:
            statement = statement_at(list(scan(text, is_native=True)), cursor.start)
        if not takes_ctes and cursor.start == cursor.end:
            cursor = Cursor(0, len(text))
        return cls(*part_at(statement, cursor), connection)

    @classmethod
    def whole(cls, text: str) -> "ConsoleQuery":
        """Raises NodeError."""
        if len(statements_in(list(scan(text)))) > 1:
            raise NodeError("Give one query at a time.")
        return cls.at(text, Cursor(0, len(text)))

    def filtered(self, condition: str) -> "ConsoleQuery":
        """Raises NodeError."""
        if self.connection is not None:
            raise NodeError(f"The condition is DuckDB's SQL, and the query is that of {self.connection}.")
        return self.whole(f"SELECT *\nFROM (\n{self.sql}\n)\nWHERE {condition}")

    @property
    def explained(self) -> "ConsoleQuery | None":
        """The query after EXPLAIN or EXPLAIN ANALYZE, if it starts so and is DuckDB's."""
        code = [token for token in self.tokens if token.is_code]
        start = next((n for n, token in enumerate(code) if token.keyword not in ("EXPLAIN", "ANALYZE")), 0)
        if self.connection is not None or not start or code[0].keyword != "EXPLAIN":
            return None
        return replace(self, tokens=self.tokens[self.tokens.index(code[start]) :])

    @property
    def sql(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def text(self) -> str:
        """The query as the console would take it."""
        if self.connection is None:
            return self.sql
        return f"-- @on {self.connection}\n{self.sql}"


@dataclass
class Reads:
    """A query that has been inspected, and what each name in it stands for."""

    step: Step
    results: dict[TablePath, PublishedTable] = field(default_factory=dict)
    tables: dict[TablePath, DatabaseTable] = field(default_factory=dict)
    files: dict[TablePath, SourceFiles] = field(default_factory=dict)
    connection: Connection | None = None
    macros: Sequence[Macro] = ()

    @property
    def names(self) -> dict[TablePath, str]:
        """What the engine's session calls each table."""
        return {path: f"table{number}" for number, path in enumerate([*self.results, *self.tables, *self.files])}


def resolve(query: ConsoleQuery, catalog: Catalog, environment: Environment) -> Reads:
    """Refuses a query that does more than read. Raises NodeError."""
    script = Script("")
    for token in query.tokens:
        if token.kind == "ref" and not script.built_in(token):
            raise NodeError(f"{token.text} is for a node's SQL. Here a result is written job.node.", token.line)
    block = Block("output", BARE_OUTPUT, query.tokens[0].line, connection=query.connection, tokens=list(query.tokens))
    script.blocks.append(block)
    try:
        values = {name: built_in_value(name, environment, {}) for name in script.built_ins_used}
    except ValueError as error:
        raise NodeError(str(error)) from None
    if query.connection is not None:
        connection = _database(query.connection, environment)
        return Reads(compile_block(script, block, values), connection=connection)
    macros = environment.project.macros.behind(calls_in(query.tokens))
    reads = Reads(compile_block(script, block, values), macros=macros)
    for path, line in LOCAL_ENGINE.tables_read_by(reads.step.query, macros):
        try:
            _look_up(path, reads, catalog, environment)
        except NodeError as error:
            raise NodeError(str(error), line) from None
    names = reads.names
    named = replace(
        reads.step.query,
        as_schemas=frozenset((path, names[path]) for path in (*reads.results, *reads.files)),
        as_catalogs=frozenset((path, names[path]) for path in reads.tables),
    )
    reads.step = replace(reads.step, query=named)
    return reads


def _look_up(path: TablePath, reads: Reads, catalog: Catalog, environment: Environment) -> None:
    connections = {name.lower(): name for name in environment.connections}
    if len(path) == 2 and catalog.has_job(path[0]):
        reads.results[path] = catalog.find(*path)
    elif len(path) in (2, 3) and path[0].lower() in connections:
        connection = _database(connections[path[0].lower()], environment)
        settings = TableSettings(connection=connection.name, name=".".join(map(identifier, path[1:])))
        reads.tables[path] = DatabaseTable(settings, connection)
    elif len(path) == 1 and can_be_read(path[0]):
        reads.files[path] = data_files(path[0], environment)
    elif can_be_read(".".join(path)):
        raise NodeError(f"Put the file's name in quotes: '{'.'.join(path)}'.")
    elif len(path) == 1 and (table := catalog.only_one_called(path[0])):
        reads.results[path] = table
    else:
        raise NodeError(catalog.unknown_table(".".join(path)))


def _database(name: str, environment: Environment) -> Connection:
    databases = {key: each for key, each in environment.connections.items() if each.is_database}
    if name in environment.broken:
        raise NodeError(str(environment.broken[name][0]))
    if name not in databases:
        raise NodeError(unknown("database connection", name, databases))
    return databases[name]


@contextmanager
def _advice_about_settings(*, has_files: bool) -> Iterator[None]:
    """The file reader's errors name settings, which only a node has."""
    try:
        yield
    except NodeError as error:
        if has_files and re.search(r"(?i)\bset (`|\w+ =)", str(error)):
            raise NodeError(
                f"{error} A query has no such settings, so read the file with a `read_file` node."
            ) from None
        raise


class ConsoleQuestion(Question):
    def __init__(self, query: ConsoleQuery, catalog: Catalog, environment: Environment, store: Store) -> None:
        super().__init__(environment, store)
        self.query = query
        self.reads: Reads | None = None
        """What the query reads, once it is known to do nothing else."""
        self._catalog = catalog

    def _answer(self, first_rows: int | None) -> Answer:
        started = time.monotonic()
        explained = self.query.explained
        reads = resolve(explained or self.query, self._catalog, self.environment)
        self.reads = reads
        self.text_to_remember = self.query.text
        inputs: dict[str, StoredTable] = {}
        resources: dict[str, Resource] = {}
        names = reads.names
        for path, table in reads.results.items():
            if self.results.connection_of(table.stored.result):
                resources[names[path]] = self._brought_here(table.stored)
            else:
                inputs[names[path]] = table.stored
        resources |= {names[path]: table for path, table in reads.tables.items()}
        resources |= {names[path]: files for path, files in reads.files.items()}
        if reads.connection:
            resources[reads.connection.name] = reads.connection
        query = reads.step.query
        # What is fetched from elsewhere is fetched once, so there is nothing to gain by stopping early.
        if resources or explained:
            first_rows = None
        if first_rows is not None:
            query = limited(query, first_rows)
        operators: dict[str, list[Operator]] = {}
        with self._engine(LOCAL_ENGINE, None) as (engine, result):
            scope = SessionScope(
                inputs, result, resources, macros=reads.macros, operators=operators if explained else None
            )
            with engine.session(scope) as session:
                with _advice_about_settings(has_files=bool(reads.files)):
                    output = session.compute(replace(reads.step, query=query))
                if explained:
                    output = session.store(BARE_OUTPUT, self._as_a_query(operators[BARE_OUTPUT]))
        report = NodeReport(status="success", started_at=now(), outputs={BARE_OUTPUT: output}, notes=session.notes)
        report.seconds = round(time.monotonic() - started, 3)
        cautions = list(dict.fromkeys(filter(None, (table.caution for table in reads.results.values()))))
        execution = Execution(NO_RUN, report, Basis(), result)
        is_partial = output.rows == first_rows
        return Answer(execution, BARE_OUTPUT, self.query.title, cautions, is_partial, query=self.query.text)

    def _as_a_query(self, operators: Sequence[Operator]) -> str:
        """The first operator only stores the answer."""
        redact = self.environment.redactor
        listed = ", ".join(
            f"({literal(' ' * (each.depth - 1) + each.name)}, {literal(each.counted_rows)}, {each.seconds:.4f}, {literal(redact(each.detail))})"
            for each in operators[1:]
        )
        return f"FROM (VALUES {listed}) AS plan(step, rows, seconds, detail)"

    def _brought_here(self, table: StoredTable) -> SourceFiles:
        """Copies a cluster's result to this machine."""
        folder = self._new_folder()
        with closing(self.results.browse(table)) as browser:
            self._stopped_by(browser.interrupt)
            browser.export(folder / "rows.parquet")
        return SourceFiles(FileSettings(path="rows.parquet", types={}), LocalFolder(folder), lambda: Place("", 0))
