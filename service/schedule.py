"""The cron schedule of the nightly run."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from tuner.store.jobs import Jobs
from tuner.variants.errors import InputError, choose

_CRON_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}


class Schedule:
    def __init__(self, cron: str, timezone: str) -> None:
        zones = {name.lower(): name for name in available_timezones()}
        self._cron = _CRON_ALIASES.get(cron.lower(), cron)
        self._zone = ZoneInfo(choose("timezone", timezone.lower(), zones))
        try:
            self.after(datetime.now(UTC))
        except (CronSimError, StopIteration) as error:
            raise InputError(
                f'schedule {cron!r} is not a cron line such as "0 2 * * *": {str(error) or "no date matches it"}'
            ) from None

    def after(self, moment: datetime) -> datetime:
        """The first time after `moment` at which a run is due."""
        due: datetime = next(CronSim(self._cron, moment.astimezone(self._zone)))
        return due.astimezone(UTC)

    def queue_if_due(self, jobs: Jobs, now: datetime) -> None:
        """Queues one nightly run if any have fallen due since the last one, even while no daemon was running."""
        if self.after(jobs.last_scheduled(f"{self._cron} {self._zone.key}", now)) <= now:
            jobs.queue_nightly(now)
