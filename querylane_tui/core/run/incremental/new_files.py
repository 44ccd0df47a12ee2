"""Which of a source's files this run reads, and whether one of them repeats rows under a loaded name."""

from collections.abc import Callable, Sequence

from querylane_tui.core.connectors.filesystems.base import digest_of
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.base import Staging
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.problems import TransientError
from querylane_tui.core.run.incremental.fingerprints import fingerprint
from querylane_tui.store.books import LoadedFile, Sample

_SAMPLED_ROWS_A_FILE = 64
_MOST_SAMPLED_ROWS = 1024
_FEWEST_ROWS_TO_RECOGNISE = 8


class NothingToRead(Exception):
    """A source has nothing new. It and the nodes below it are skipped, and the run can still succeed."""


def choose_files(
    source: SourceFiles, loaded: Sequence[tuple[str, str, str]], staging: Staging | None = None
) -> list[LoadedFile]:
    """Sets `source.chosen`, and returns the files to record as loaded. Raises NothingToRead or NodeError."""
    settings = source.settings
    found = source.listing
    if not found:
        if source.may_be_missing:
            raise NothingToRead(f"No file matches {settings.path} in {source.filesystem.root}.")
        raise TransientError(str(source.place().problem(source.missing())))
    names = list(found)
    touched = []
    if settings.only == "newest":
        names = [max(names, key=lambda name: (found[name].modified_ns, name))]
    elif settings.only == "new":
        stamps = {(name, stamp) for name, _, stamp in loaded}
        contents = {(name, digest) for name, digest, _ in loaded}
        # A file with a known stamp needn't be read. One that was only touched still has a known digest.
        unknown = [name for name, status in found.items() if (name, status.stamp) not in stamps]
        if source.filesystem.has_content_versions:
            versions = {(name, stamp.split(" ", 2)[-1]) for name, stamp in stamps}
            unknown = [name for name in unknown if (name, found[name].version) not in versions]
        if staging and source.filesystem.is_remote:
            source.copies.update(source.download(unknown, staging.new_folder(), staging.check_cancelled))
        touched = [LoadedFile(name, _digest(source, name), found[name].stamp) for name in unknown]
        names = [each.name for each in touched if (each.name, each.digest) not in contents]
        if not names:
            raise NothingToRead(f"Every file that matches {settings.path} has been loaded.")
    source.chosen.update({name: found[name] for name in names})
    return touched


def _digest(source: SourceFiles, name: str) -> str:
    if name not in source.copies:
        return source.filesystem.digest(name)
    with source.copies[name].open("rb") as copy:
        return digest_of(copy)


def take_sample(rows: Rows, columns: Sequence[str], total: int, sizes: dict[str, int]) -> tuple[Sample, set[str]]:
    """Returns fingerprints of rows from all over the batch, and the files that are large enough to have some rows among
    them.
    """
    wanted = min(_SAMPLED_ROWS_A_FILE * len(sizes), _MOST_SAMPLED_ROWS)
    stride = total // wanted + 1
    chosen = rows.every(stride)
    sample = [text for (text,) in rows.ask(f"SELECT DISTINCT {_short_fingerprint(rows, columns)} FROM {chosen}")]
    smallest = _FEWEST_ROWS_TO_RECOGNISE * sum(sizes.values()) / wanted
    return Sample(tuple(columns), sample), {name for name, size in sizes.items() if stride == 1 or size >= smallest}


def corrected_files(
    rows: Rows | None, reused: Sequence[str], samples_of: Callable[[str], list[Sample] | None]
) -> list[str]:
    """Returns the reused file names, except those known to have no row in common with what they held before."""

    def may_repeat(name: str) -> bool:
        samples = samples_of(name)
        if rows is None or samples is None or not rows.values().keys() >= set(samples[0].columns):
            return True
        by_columns: dict[tuple[str, ...], list[str]] = {}
        for sample in samples:
            if sample.fingerprints and rows.values().keys() >= set(sample.columns):
                by_columns.setdefault(sample.columns, []).extend(f"'{each}'" for each in sample.fingerprints)
        matches = [
            f"{_short_fingerprint(rows, names)} IN ({', '.join(listed)})" for names, listed in by_columns.items()
        ]
        return bool(matches) and any(rows.count(matches))

    return [name for name in reused if may_repeat(name)]


def _short_fingerprint(rows: Rows, columns: Sequence[str]) -> str:
    return f"substr({fingerprint(rows, columns)}, 1, 14)"
