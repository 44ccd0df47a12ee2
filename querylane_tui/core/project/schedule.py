"""A job's `[schedule]`, and when it fires."""

from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import Field, field_validator, model_validator

from querylane_tui.core.problems import unknown
from querylane_tui.core.project.local_zone import local_zone
from querylane_tui.core.quantities import TIME_UNITS, Duration, seconds_in
from querylane_tui.core.settings import Name, Names, Settings

_FIRST_DELAY = "5s"
_BACKOFF = 4
_LONGEST_DELAY_SECONDS = 3600
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Schedule(Settings):
    cron: Annotated[
        Name | None, Field(title="Cron", description="minute hour day month weekday, such as 0 6 * * 1-5")
    ] = None
    every: Annotated[Duration | None, Field(title="Or every", description="Such as 15m, 2h or 1d")] = None
    after: Annotated[Names | None, Field(title="Or after", description="Jobs that must all have succeeded")] = None
    timezone: Annotated[Name | None, Field(title="Time zone", description="By default, the machine's")] = None
    environment: Annotated[Name | None, Field(title="Environment", description="By default, the project's")] = None
    branch: Annotated[Name | None, Field(title="Git branch", description="On any other, the run fails")] = None
    timeout: Annotated[Duration | None, Field(title="Timeout", description="Such as 30m")] = None
    retries: Annotated[
        int | None,
        Field(title="Retries", description="For trouble that may pass, such as a server that is down", ge=0, le=100),
    ] = None
    retry_delay: Annotated[
        Duration | None, Field(title="First retry in", description=f"By default {_FIRST_DELAY}. Later ones wait longer")
    ] = None
    enabled: Annotated[bool, Field(title="Enabled")] = True

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, line: str) -> str:
        from cronsim import CronSim, CronSimError

        if len(_SHORTHANDS.get(line, line).split()) != 5:
            raise ValueError("A cron line has five fields: minute, hour, day of month, month and day of week.")
        try:
            next(CronSim(_SHORTHANDS.get(line, line), datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{str(error) or 'It never fires'} in '{line}'.") from None
        return line

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(unknown("time zone", name, sorted(available_timezones()))) from None
        return name

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if [self.cron, self.every, self.after].count(None) != 2:
            raise ValueError("Give one of 'cron', 'every' and 'after'.")
        return self

    @property
    def zone(self) -> tzinfo:
        if self.timezone:
            return ZoneInfo(self.timezone)
        return local_zone()

    @property
    def timing(self) -> tuple[object, ...]:
        return self.cron, self.every, self.after, self.timezone, self.enabled

    @property
    def has_coming_times(self) -> bool:
        return self.enabled and not self.after

    def retry_delays(self) -> list[int]:
        """Returns the seconds to wait before each retry."""
        first = seconds_in(self.retry_delay or _FIRST_DELAY)
        longest = max(first, _LONGEST_DELAY_SECONDS)
        return [min(first * _BACKOFF**number, longest) for number in range(self.retries or 0)]

    def next_after(self, moment: datetime) -> datetime:
        from cronsim import CronSim

        if self.every:
            return self._tick(moment, 1)
        firings = CronSim(self._line, moment.astimezone(self.zone))
        # In the hour that repeats, cronsim can give a time that has passed; and two times of one zone compare by their clocks.
        return next(firing for firing in firings if firing.timestamp() > moment.timestamp())

    def latest_by(self, moment: datetime) -> datetime:
        from cronsim import CronSim

        if self.every:
            return self._tick(moment, 0)
        start = (moment.astimezone(UTC) + timedelta(hours=2)).astimezone(self.zone)
        firings = CronSim(self._line, start, reverse=True)
        return next(firing for firing in firings if firing.timestamp() <= moment.timestamp())

    def firings(self, after: datetime, count: int) -> list[datetime]:
        found = [after]
        for _ in range(count):
            found.append(self.next_after(found[-1]))
        return found[1:]

    def day_of(self, firing: datetime) -> date:
        return firing.astimezone(self.zone).date()

    def in_words(self) -> str:
        from cronsim import CronSim

        if self.after:
            return f"After {' and '.join(self.after)}"
        if self.every:
            number = int(self.every.strip()[:-1])
            unit = TIME_UNITS[self.every.strip()[-1]][0]
            if number == 1:
                return f"Every {unit}"
            return f"Every {number} {unit}s"
        return f"{CronSim(self._line, datetime.now()).explain()}, {self.zone}"

    @property
    def _line(self) -> str:
        return _SHORTHANDS.get(self.cron or "", self.cron or "")

    def _tick(self, moment: datetime, ahead: int) -> datetime:
        """Returns a firing of `every`.

        They are counted from a midnight in January, so that restarting the daemon moves none.
        """
        step = seconds_in(self.every or "")
        start = datetime(2001, 1, 1, tzinfo=self.zone).timestamp()
        return datetime.fromtimestamp(start + ((moment.timestamp() - start) // step + ahead) * step, self.zone)
