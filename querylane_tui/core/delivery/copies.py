"""Tells a stray copy of a loaded file from a new delivery that happens to have the same content."""

import re
from pathlib import PurePath

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.store.deliveries import Batch, FileId


def is_named_after(name: str, original: str) -> bool:
    """Whether a name has all of another in it, as `mon (1).csv` and `old/mon.csv` have."""
    stem = re.escape(PurePath(original).name.partition(".")[0])
    return re.search(rf"(?<![^\W_]){stem}(?![^\W_])", PurePath(name).name) is not None


def may_be_stray(log: DeliveryLog, batch: Batch) -> bool:
    """Whether the batch has a copy that is named after its original, or whose original has been corrected since."""
    if batch.kind != "copy" or batch.source not in log.job.nodes:
        return False
    tracked = log.job.nodes[batch.source].tracked
    return any(_may_be_stray(log, batch.source, param, file) for param in tracked for file in batch.files)


def _may_be_stray(log: DeliveryLog, source: str, param: str, copy: FileId) -> bool:
    alike = log.progress.files_like(source, param, copy.name, [copy.digest])
    for name in {file.name for file, _ in alike} - {copy.name}:
        now, _ = log.progress.files_like(source, param, name, ())[-1]
        if is_named_after(copy.name, name) or (now.role == "correction" and now.digest != copy.digest):
            return True
    return False
