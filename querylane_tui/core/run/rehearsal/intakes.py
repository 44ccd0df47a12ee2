"""Works out what the rows that a kept table is tried on are to it: its last batch, a waiting one, or neither."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from querylane_tui.core.delivery.choices import Commands
from querylane_tui.core.delivery.log import last_batch_of
from querylane_tui.core.project.job import Job, Node, Source, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.core.run.rehearsal.kept_trial import TrialIntake
from querylane_tui.store.deliveries import A_VERSION, Calendar, Deliveries, Watermark
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store


@dataclass(frozen=True)
class Intakes:
    """Its fields are those of a rehearsal, as far as that has come."""

    job: Job
    base: Environment
    store: Store
    published: Mapping[str, Execution]
    results: Mapping[str, Execution]
    edits: Mapping[str, str | None]
    newer_days: Mapping[str, date]
    differing_inputs: Callable[[Node], Sequence[Source]]
    last_load_of: Callable[[Node], Execution | None]
    has_several_days: Callable[..., bool]

    def of(self, table: Node, run_date: date) -> TrialIntake:
        facts = self.store.progress(self.base.name, self.job.name).deliveries()
        published = self.published.get(table.name)
        is_still_to_take = False
        for source in self.job.sources_of(table.name):
            read, last = self.published.get(source), last_batch_of(facts, source)
            # What a reset has read, and not delivered, is read again only by another reset.
            if read and last and read.run > last.run and not read.basis.restarts:
                is_still_to_take |= facts.sources[source].result != (read.result or "").rpartition("/")[2]
        has_another_keep = published is not None and "keep" in changes_since(published, table, self.base, self.store)
        calendars = [each.calendar for each in facts.destinations.values() if each.node == table.name]
        day = calendars[0].day_of_rows(run_date) if calendars and self.job.loads_by_date(table.name) else None
        why_untried = ""
        if other_day := self._other_day_above(table, run_date, calendars):
            why_untried = f"Its inputs have the rows of {other_day}, which isn't its last day, so there is nothing to compare with."
        elif not is_still_to_take and self._lacks_its_last_batch(table, facts):
            why_untried = "Its inputs no longer have the rows that it took last, so there is nothing to compare with."
        return TrialIntake(
            self._start_of_an_edited_lookback(table),
            None if is_still_to_take else self._edited_watermark(table),
            self.has_several_days(table, is_still_to_take=is_still_to_take),
            is_still_to_take,
            has_another_keep,
            day,
            why_untried,
            run_date,
            Commands(self.job.name, self.base.name),
        )

    def _lacks_its_last_batch(self, table: Node, facts: Deliveries) -> bool:
        """After a quiet night, a rollback or a stopped reset, a source has published other rows than the table took."""
        kept = facts.tables.get(table.name)
        version = kept.version(kept.current) if kept else None
        if version is None or not self.last_load_of(table):
            return False
        for source in self.job.sources_of(table.name):
            name = node_of(source)
            published = self.published.get(name)
            if published is None or self.edits.get(name) or self.differing_inputs(self.job.nodes[name]):
                continue
            # With nothing new to read, a source may show its last batch once more.
            last = last_batch_of(facts, source)
            is_a_repeat = name == source and last and last.id in version.taken and not published.basis.restarts
            if published.run != version.run and not is_a_repeat:
                return True
        return False

    def _other_day_above(self, table: Node, run_date: date, calendars: Sequence[Calendar]) -> date | None:
        """Returns the day of the rows that a dated table would be tried on, unless they are right for `run_date`."""
        if not (table.keep and self.job.loads_by_date(table.name) and self.last_load_of(table)):
            return None
        if self.newer_days.get(table.name, run_date) > run_date:
            return self.newer_days[table.name]
        for name in self.job.feeders([table.name]):
            made_for = self.results[name].basis.run_date if name in self.results else None
            if made_for not in (None, run_date) and not self.job.nodes[name].keep:
                return made_for
        # An earlier day's rows would go over those of the later ones.
        has_gone_on = any(each.days and each.days[-1][1] > run_date for each in calendars)
        return run_date if table.keep.key and has_gone_on else None

    def _start_of_an_edited_lookback(self, table: Node) -> Watermark | None:
        """An edited source reads its lookback again, and gives upserts the rows that now differ."""
        sources = self.store.progress(self.base.name, self.job.name).deliveries().sources
        edited = (
            sources[name] for name in self.job.sources_taken_by(table.name) if self.edits.get(name) and name in sources
        )
        return next((window.since for source in edited for window in source.windows.values() if window.seen), None)

    def _edited_watermark(self, table: Node) -> Watermark | None:
        watermarks = self.store.progress(self.base.name, self.job.name).watermarks()
        edited = (name for name in self.job.sources_taken_by(table.name) if self.edits.get(name))
        marks = (mark for name in edited for mark in watermarks.get(name, {}).values() if mark.kind != A_VERSION)
        return next(marks, None)
