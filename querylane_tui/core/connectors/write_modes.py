"""The ways in which new rows go into a table that has rows. `keep` and `write_table` share them."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from querylane_tui.core.problems import NodeError
from querylane_tui.core.settings import Names, Settings

Mode = Literal["append", "replace", "upsert", "history"]
VALID_FROM = "valid_from"
VALID_TO = "valid_to"


class WriteMode(Settings):
    mode: Annotated[Mode, Field(title="Mode", description="By default, append")] = "append"
    key: Annotated[Names | None, Field(title="Key", description="The columns that tell one row from another")] = None
    by: Annotated[Names | None, Field(title="By", description="Rows with the same values here are replaced")] = None
    deletes: Annotated[bool, Field(title="Deletes", description="A key that is no longer among the rows is closed")] = (
        False
    )
    only_new: Annotated[
        bool, Field(title="Only new rows", description="A replace is meant to leave just the latest batch")
    ] = False

    @model_validator(mode="after")
    def _has_the_settings_of_its_mode(self) -> Self:
        has_a_key = self.mode in ("upsert", "history")
        if has_a_key and not self.key:
            raise ValueError(f"""With mode = "{self.mode}", it needs a 'key'.""")
        if self.key and not has_a_key:
            raise ValueError("""A 'key' is for mode = "upsert" or "history".""")
        if self.deletes and self.mode != "history":
            raise ValueError("""'deletes' is for mode = "history".""")
        for name, is_set in (("by", self.by), ("only_new", self.only_new)):
            if is_set and self.mode != "replace":
                raise ValueError(f"""'{name}' is for mode = "replace".""")
        return self

    def why_not_below(self, source: str) -> str | None:
        """Says why the mode can't take the rows of an incremental source, if it can't."""
        if self.deletes:
            return f"{source} reads only new rows, so 'deletes' would close every other key."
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
        used = {"upsert": {"key"}, "history": {"key", "deletes"}, "replace": {"by", "only_new"}}
        unused = {"key", "by", "deletes", "only_new"} - used.get(typed.get("mode", ""), set())
        return cls.model_fields.keys() - unused


def has_own_column(name: str) -> NodeError:
    return NodeError(f"The mode history adds the column {name}, and the rows have one already. Rename it.")
