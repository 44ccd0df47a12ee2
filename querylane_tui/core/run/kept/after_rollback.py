"""What a kept table's readers get when it goes forward again, given what they had before its rollback."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.segments import PLACE
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.new_rows import Part
from querylane_tui.store.books import Books, KeptTable, SinkKind
from querylane_tui.store.records import Segment, Version


class Readers:
    """The accounts that read a table's new rows. It reads the books when it is made, on the run's own thread."""

    def __init__(self, node: Node, books: Books) -> None:
        accounts = [account for account in books.accounts.values() if node.new_rows in account.sources]
        self.kinds: dict[str, SinkKind] = {account.id: account.kind for account in accounts}
        self.exports = {account.id for account in accounts if not account.is_kept_table}
        self.delivered = deepcopy(books.tables.get(node.name, KeptTable()).delivered)
        batches = (books.batches[id] for had in self.delivered.values() for ids in had.values() for id in ids)
        self.tables = {
            batch.id: StoredTable(batch.result, batch.tables[node.new_output])
            for batch in batches
            if node.new_output in batch.tables
        }
        """The rows of each batch that some reader had before a rollback."""

    def had(self, account: str, origins: Iterable[str]) -> tuple[str, ...]:
        ids = (id for origin in origins for id in self.delivered.get(origin, {}).get(account, ()))
        return tuple(id for id in dict.fromkeys(ids) if id in self.tables)


class Resumption:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, node: Node, table: DraftTable, readers: Readers, undone: StoredTable | None) -> None:
        """`undone` is the table as it was before the rollback, if this is the first run after one."""
        assert node.keep
        self._node = node
        self._keep = node.keep
        self._table = table
        self._session = table.session
        self._dialect = table.dialect
        self._readers = readers
        self._undone = undone

    def address(self, parts: Sequence[Part]) -> list[Part]:
        """Says who takes each part, and adds the parts that only some readers need."""
        addressed = [each for part in parts for each in self._for_each_reader(part)]
        return [*addressed, *self._restored_rows()]

    def _for_each_reader(self, part: Part) -> Iterator[Part]:
        readers = self._readers
        # Changes that an undone day brought can come again on any other, but only the next one is compared.
        is_another_day = bool(self._keep.key and part.lot and not part.lot.batches and self._undone)
        is_another_day = is_another_day and part.origins[0] not in readers.delivered
        by_what_they_had: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        for account, kind in readers.kinds.items():
            is_a_file = kind == "whole"
            origins = readers.delivered if is_another_day and not is_a_file else part.origins
            by_what_they_had.setdefault((readers.had(account, origins), is_a_file), []).append(account)
        yield part
        name = self._node.new_output
        own_table, rows = part.tables[name]
        for (had, is_a_file), accounts in by_what_they_had.items():
            if not had:
                part.takers += accounts
                continue
            old = self._rows_of(had, only_in_force=is_another_day)
            unseen, unseen_rows = self._without(self._table.own(own_table), old)
            has_lost_rows = self._session.rows(old, None).total() > rows - unseen_rows
            if is_a_file and (unseen_rows or has_lost_rows):
                part.takers += accounts
                part.replaces |= dict.fromkeys(accounts, had)
                continue
            part.had |= dict.fromkeys(accounts, had)
            if unseen_rows:
                # Where rows go by a key, a changed one is simply the next change.
                is_amendment = has_lost_rows and not self._keep.key
                tables = {name: (unseen, unseen_rows)}
                yield replace(part, tables=tables, takers=accounts, had={}, replaces={}, is_amendment=is_amendment)

    def _restored_rows(self) -> Iterator[Part]:
        """Yields the rows that the rollback set back and that stayed so, for the exports that write over rows."""
        by = self._keep.by
        kinds = ("upsert", "groups") if by else ("upsert",)
        takers = [id for id in sorted(self._readers.exports) if self._readers.kinds[id] in kinds]
        if self._undone is None or not takers or self._keep.mode == "append":
            return
        now = self._bound(self._table.stored)
        undone = self._bound(self._undone)
        new = self._node.new_output
        source = self._session.source
        anti_join = self._dialect.anti_join
        differing = self._anti_joined(now, undone)
        if by:
            listed = ", ".join(f"d.{self._dialect.identifier(name)}" for name in by)
            groups = " UNION ALL ".join(
                f"SELECT {listed} FROM ({rows}) AS d" for rows in (differing, self._anti_joined(undone, now))
            )
            in_the_group = self._same(now, now, by)
            rows = f"SELECT n.* FROM {source(now)} AS n {self._dialect.semi_join} ({groups}) AS t ON {in_the_group}"
            is_new = self._same(now, new, by)
        else:
            rows = differing
            is_new = self._same(now, new)
        select = f"SELECT {self._listed(now)} FROM ({rows}) AS n {anti_join} {source(new)} AS t ON {is_new}"
        table, count = self._stored(select)
        if count:
            yield Part(None, [], {new: (table, count)}, takers)

    def _rows_of(self, batches: Sequence[str], *, only_in_force: bool) -> str:
        """Returns a name for these batches' rows or, with `only_in_force`, for those that the undone table had too."""
        tables = [self._readers.tables[id] for id in batches]
        segments = tuple(Segment(each.result.rpartition("/")[2], each.name, rows=None) for each in tables)
        rows = self._bound(self._table.stored._replace(version=Version("", segments)))
        if not (only_in_force and self._undone):
            return rows
        undone = self._bound(self._undone)
        source = self._session.source
        name = self._table.new_name()
        joined = f"{source(rows)} AS n {self._dialect.semi_join} {source(undone)} AS t ON {self._same(rows, undone)}"
        self._session.stage(name, f"SELECT {self._listed(rows)} FROM {joined}")
        return name

    def _without(self, new: StoredTable, old: str) -> tuple[str, int]:
        """Stores the new rows, less one copy for each copy among the old."""
        quote = self._dialect.identifier
        rows = self._bound(new)
        pairs = self._compared(rows, old)
        copy = quote("#copy")
        ranked = (
            f"SELECT n.*, row_number() OVER (PARTITION BY {', '.join(value for value, _ in pairs)}"
            f" ORDER BY n.{quote(PLACE)}) AS {copy} FROM {self._session.numbered(new).source} AS n"
        )
        values = ", ".join(f"{value} AS c{number}" for number, (_, value) in enumerate(pairs))
        columns = ", ".join(f"c{number}" for number in range(len(pairs)))
        old_values = f"SELECT {values} FROM {self._session.source(old)} AS t"
        counted = f"SELECT {columns}, count(*) AS copies FROM ({old_values}) AS v GROUP BY {columns}"
        same = " AND ".join(f"({value} IS NOT DISTINCT FROM t.c{number})" for number, (value, _) in enumerate(pairs))
        return self._stored(
            f"SELECT {self._listed(rows)} FROM ({ranked}) AS n {self._dialect.anti_join} ({counted}) AS t"
            f" ON {same} AND n.{copy} <= t.copies ORDER BY n.{quote(PLACE)}"
        )

    def _anti_joined(self, rows: str, others: str) -> str:
        source = self._session.source
        joined = f"{source(rows)} AS n {self._dialect.anti_join} {source(others)} AS t ON {self._same(rows, others)}"
        return f"SELECT {self._listed(rows)} FROM {joined}"

    def _same(self, new: str, old: str, names: Sequence[str] | None = None) -> str:
        return " AND ".join(f"({one} IS NOT DISTINCT FROM {other})" for one, other in self._compared(new, old, names))

    def _compared(self, new: str, old: str, names: Sequence[str] | None = None) -> list[tuple[str, str]]:
        """Returns the SQL by which to compare each column that two tables share, as `n` and as `t`."""
        new_values, old_values = (self._session.rows(name, None).values() for name in (new, old))
        types = {column.name: column.type for column in self._session.rows(new, None).layout()}
        wanted = {name.lower() for name in names or types}
        pairs = []
        for name in (name for name in types if name in old_values and name.lower() in wanted):
            sides = [f"{alias}.{self._dialect.identifier(name)}" for alias in "nt"]
            if self._keep.mode == "history" and name in (VALID_FROM, VALID_TO):
                # A change that comes again has a new time.
                sides = [f"({side} IS NULL)" for side in sides]
            elif new_values[name].family != old_values[name].family:
                sides = [f"CAST({side} AS STRING)" for side in sides]
            else:
                sides = [self._dialect.comparable(side, types[name]) for side in sides]
            pairs.append((sides[0], sides[1]))
        return pairs or [("CAST(1 AS INTEGER)", "CAST(0 AS INTEGER)")]

    def _listed(self, table: str) -> str:
        return ", ".join(f"n.{self._dialect.identifier(name)}" for name in self._session.columns(table))

    def _bound(self, table: StoredTable) -> str:
        name = self._table.new_name()
        self._session.bind(name, table)
        return name

    def _stored(self, select: str) -> tuple[str, int]:
        table = self._table.new_name()
        return table, self._session.store(table, select).rows
