"""An example of a feature of the app, with one action."""

from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.widgets.theme import text


class Counting(Feature):
    headline_words = ""

    @Action("count", "Count the nodes below", "outside", "Z", needs=(A_NODE,), short="Below", footer={"nodes": 5})
    def count(self):
        below = self.job.descendants([self.node.name])
        self.headline_words = f"{len(below)} below {self.node.name}"

    def headline(self):
        return text(self.headline_words)
