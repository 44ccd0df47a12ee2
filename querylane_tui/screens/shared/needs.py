"""The conditions that actions commonly need, each with what to say when it doesn't hold."""

from querylane_tui.screens.shared.actions import Need

A_JOB_WITH_NODES = Need("Select a job that has nodes first", lambda state: state.view and state.view.job.nodes)
A_NODE = Need("Select a node first", lambda state: state.node)
A_NODE_OR_JOB = Need("Select a node or a job first", lambda state: state.view)
NO_RUN = Need("A run is under way", lambda state: not state.run)
IN_THE_CONSOLE = Need("Open the console first", lambda state: state.is_in_console)
SOME_SQL = Need(
    "Select a node that has SQL, or the console",
    lambda state: state.is_in_console or (state.node and not state.node.chart),
)
