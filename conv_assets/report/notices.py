"""Records and describes what publishing did with the list of a campaign that fails `no_likely_leak`."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.project.basics.days import day_date
from conv_assets.report.words import counted, long_date

HOW_TO_OVERRIDE = (
    "To publish a withheld list all the same, do `conv-assets run --force`. For every run, set "
    "audience_allow_leak = true in its row of campaigns."
)


class LeakNotice(BaseModel):
    """The decision about one campaign's new list, as the run's record keeps it."""

    model_config = ConfigDict(frozen=True)

    action: Literal["withheld", "forced", "allowed"]
    """A list is "forced" into service by `--force`, and "allowed" by the setting `allow_leak`."""
    carried_from_run: int | None = None
    """If an earlier list stays in service in its place, the number of the run that first published that."""
    removed_because: str | None = None
    """If an earlier list was taken out of service, the reason."""

    @property
    def is_withheld(self) -> bool:
        """Whether the new list was kept out of service."""
        return self.action == "withheld"

    def describe(self, carried: AudienceFacts | None) -> str:
        """Say in whole sentences what is in service. `carried` is the earlier list, if that has stayed."""
        if self.action == "forced":
            return "The list was published all the same, because the run was forced."
        if self.action == "allowed":
            return "The list was published all the same, because allow_leak is set."
        if carried is not None:
            day, users = long_date(day_date(carried.as_of)), counted(carried.rows, "user")
            in_service = f"Its list of {day} stays in service, with {users}."
        elif self.removed_because:
            in_service = f"Its earlier list is out of service, because {self.removed_because}."
        else:
            in_service = "It has no list in service."
        return f"{in_service} {HOW_TO_OVERRIDE}"
