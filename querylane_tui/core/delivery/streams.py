"""Moves a job's own progress to where its destinations' ledgers are."""

from collections.abc import Sequence

from msgspec.structs import replace

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.positions import (
    Position,
    is_beyond,
    reach_of,
)
from querylane_tui.store.deliveries import (
    A_VERSION,
    FileId,
    LoadedFile,
    Reach,
    Read,
    Window,
)


class Streams:
    """The job's own progress, from before it is moved to where the ledgers are."""

    def __init__(self, log: DeliveryLog) -> None:
        self._log = log
        self._files: dict[str, list[FileId]] = {}
        self._added: dict[str, list[FileId]] = {}
        self._reaches: dict[str, Reach | None] = {}

    def files(self, stream: str) -> list[FileId]:
        if stream not in self._files:
            node, _, param = stream.partition(".")
            self._files[stream] = self._log.progress.files(node, param)
        return self._files[stream]

    def files_now(self, stream: str) -> list[FileId]:
        return [*self.files(stream), *self._added.get(stream, ())]

    def reach(self, stream: str) -> Reach | None:
        return self._reaches[stream] if stream in self._reaches else reach_of(self._log, stream)

    def move_to(self, positions: Sequence[Position]) -> set[str]:
        """Counts as loaded whatever any destination has had. Returns the streams that have moved."""
        for position in positions:
            for stream, files in position.files.items():
                known = {file.form for file in self.files_now(stream)}
                new = {file.form: file for file in files if file.form not in known}
                if new:
                    self._added.setdefault(stream, []).extend(new.values())
                    self._advance(stream, files=list(new.values()))
            for stream, reach in position.reaches.items():
                if is_beyond(reach, reach_of(self._log, stream)):
                    self._reaches.setdefault(stream, reach_of(self._log, stream))
                # Late rows don't move a watermark, so what is remembered of them is out of date even at the same value.
                if not is_beyond(reach_of(self._log, stream), reach):
                    self._advance(stream, reach=reach)
        return {*self._added, *self._reaches}

    def corrected_batches(self) -> set[str]:
        """Returns the ids of the batches that had a file which the lost history has seen corrected."""
        corrected = {
            (stream, file.name) for stream, files in self._added.items() for file in files if file.role == "correction"
        }
        return {file.batch for stream in self._added for file in self.files(stream) if (stream, file.name) in corrected}

    def _advance(self, stream: str, *, files: Sequence[FileId] = (), reach: Reach | None = None) -> None:
        log = self._log
        node, _, param = stream.partition(".")
        source = log.source(node)
        tracked = [each for each in log.job.nodes[node].tracked if each.partition("(")[0] == param]
        source = replace(source, params=sorted({*source.params, *tracked}))
        watermarks = {}
        if reach:
            mark = reach.watermark
            watermarks[param] = mark
            source = replace(source, reaches=source.reaches | {param: reach})
            if mark.kind != A_VERSION:
                window = Window(mark.column, mark, is_from_a_ledger=True)
                source = replace(source, windows=source.windows | {param: window})
        loaded = {param: [LoadedFile(file._replace(batch=file.batch or "ledger"), "") for file in files]}
        log.advance(Read(node=node, run=log.run, source=source, watermarks=watermarks, files=loaded))
