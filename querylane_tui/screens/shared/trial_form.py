"""A form that tries its settings as they are typed."""

from typing import TYPE_CHECKING, TypeVar

from querylane_tui.core.project.results import Results
from querylane_tui.screens.shared.form import Form

if TYPE_CHECKING:
    from querylane_tui.core.analysis.trials import Trial

T = TypeVar("T")


class TrialForm(Form[T]):
    _trial: "Trial | None" = None

    def new_trial(self, results: Results) -> "Trial":
        from querylane_tui.core.analysis.trials import Trial

        self._trial = Trial(results)
        return self._trial

    def stop_trial(self) -> None:
        self.background.forget()
        if self._trial:
            self._trial.interrupt()

    def on_unmount(self) -> None:
        self.stop_trial()
