"""The conditions that actions commonly need, each with what to say when it doesn't hold."""

from querylane_tui.screens.shared.actions import Need

A_JOB_WITH_NODES = Need("Select a job that has nodes first", lambda state: state.view and state.view.job.nodes)
A_NODE = Need("Select a node first", lambda state: state.node)
A_NODE_OR_JOB = Need("Select a node or a job first", lambda state: state.view)
NO_RUN = Need("A run is under way", lambda state: not state.run)
