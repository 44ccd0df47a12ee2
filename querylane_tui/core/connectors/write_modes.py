"""The ways in which new rows go into a table that has rows. `keep` and `write_table` share them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from querylane_tui.core.problems import NodeError
from querylane_tui.core.settings import Name, Names, Settings

KeptMode = Literal["append", "replace", "upsert", "history"]
Mode = Literal[KeptMode, "sync"]
VALID_FROM = "valid_from"
VALID_TO = "valid_to"


class WriteMode(Settings):
    mode: Annotated[Mode, Field(title="Mode", description="sync keeps it equal, append adds, upsert goes by a key")] = (
        "append"
    )
    key: Annotated[Names | None, Field(title="Key", description="The columns that tell one row from another")] = None
    by: Annotated[Names | None, Field(title="By", description="Rows with the same values here are replaced")] = None
    deletes: Annotated[bool, Field(title="Deletes", description="A key that is gone is removed, or closed")] = False
    newest: Annotated[Name | None, Field(title="Newest", description="Of two rows, the one with more here wins")] = None
    only_new: Annotated[bool, Field(title="Only new rows", description="Each batch has all that it replaces")] = False

    @model_validator(mode="after")
    def _has_the_settings_of_its_mode(self) -> Self:
        has_a_key = self.mode in ("upsert", "history")
        if has_a_key and not self.key:
            raise ValueError(f"""With mode = "{self.mode}", it needs a 'key'.""")
        if self.key and not (has_a_key or self.mode == "sync"):
            raise ValueError("""A 'key' is for mode = "upsert", "history" or "sync".""")
        if self.deletes and not has_a_key:
            raise ValueError("""'deletes' is for mode = "upsert" or "history".""")
        if self.by and self.mode != "replace":
            raise ValueError("""'by' is for mode = "replace".""")
        if self.newest and self.mode != "upsert":
            raise ValueError("""'newest' is for mode = "upsert".""")
        if self.only_new and self.mode in ("append", "sync"):
            raise ValueError("""'only_new' is for mode = "replace", "upsert" or "history".""")
        return self

    def why_not_below(self, source: str, aggregator: str | None) -> str | None:
        """Says why the mode can't take the rows of an incremental source, if it can't.

        `aggregator` is a node on the way that sums those rows up.
        """
        if self.mode == "sync":
            return why_not_synced(source)
        if self.key and aggregator and not self.only_new:
            return (
                f"{source} reads only new rows, and {aggregator} aggregates them, so one batch's figures would replace"
                f" those of all rows with that {', '.join(self.key)}. Give {source.partition('.')[0]} `keep`, and aggregate"
                " the whole table. If each batch has all the rows for its keys, set only_new = true."
            )
        if self.mode != "replace" or self.only_new:
            return None
        if self.by:
            return (
                f"{source} reads only new rows, so this replace would drop the earlier ones with the same"
                f' {", ".join(self.by)}. Use mode = "upsert" or "append".'
                " If each batch has all the rows for its values, set only_new = true."
            )
        return (
            f"{source} reads only new rows, so this replace would drop all earlier ones."
            ' Use mode = "upsert" or "append". If the table is to hold just the latest, set only_new = true.'
        )

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        used = {
            "upsert": {"key", "newest", "deletes", "only_new"},
            "sync": {"key"},
            "history": {"key", "deletes", "only_new"},
            "replace": {"by", "only_new"},
        }
        unused = {"key", "by", "deletes", "newest", "only_new"} - used.get(typed.get("mode", ""), set())
        return cls.model_fields.keys() - unused


def why_not_synced(source: str) -> str:
    node = source.partition(".")[0]
    advice = f"Read all of {node}" if node != source else f"Give {node} `keep`"
    return f"{source} has only new rows, so a sync would remove all earlier ones. {advice}, and sync the whole table."


def keys_changed_on_the_way(key: Sequence[str]) -> NodeError:
    return NodeError(
        f"A row's key ({', '.join(key)}) isn't among those of its source. With 'deletes', it must arrive unchanged."
    )


def has_own_column(name: str) -> NodeError:
    return NodeError(f"The mode history adds the column {name}, and the rows have one already. Rename it.")
