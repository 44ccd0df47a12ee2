"""Every feature. Their order is that of the tabs, the top bar, the palette and the help."""

from querylane_tui.screens.features.checks.feature import Checks
from querylane_tui.screens.features.code.feature import CodeEditor
from querylane_tui.screens.features.connections.feature import Connections
from querylane_tui.screens.features.connections.schemas import Schemas
from querylane_tui.screens.features.examples import Examples
from querylane_tui.screens.features.explaining import Explaining
from querylane_tui.screens.features.help import Help
from querylane_tui.screens.features.history.feature import RunHistory
from querylane_tui.screens.features.kept.feature import KeptTables
from querylane_tui.screens.features.lineage import Lineage
from querylane_tui.screens.features.nodes.adding import Adding
from querylane_tui.screens.features.nodes.changing import Changing
from querylane_tui.screens.features.nodes.graph import Graph
from querylane_tui.screens.features.nodes.inspecting import Inspecting
from querylane_tui.screens.features.nodes.renaming import Renaming
from querylane_tui.screens.features.nodes.settings import NodeSettingsTab
from querylane_tui.screens.features.nodes.templates import Templates
from querylane_tui.screens.features.nodes.tree import Tree
from querylane_tui.screens.features.overview.feature import Jobs
from querylane_tui.screens.features.queries.feature import Queries
from querylane_tui.screens.features.queries.nodes import NodesFromQueries
from querylane_tui.screens.features.results.comparing import Comparing
from querylane_tui.screens.features.results.data import Data
from querylane_tui.screens.features.results.log import RunLog
from querylane_tui.screens.features.runs.choosing import Choosing
from querylane_tui.screens.features.runs.deliveries import Deliveries
from querylane_tui.screens.features.runs.running import Running
from querylane_tui.screens.features.schedules.feature import Schedules
from querylane_tui.screens.features.searching import Searching
from querylane_tui.screens.features.tracing.feature import Tracing
from querylane_tui.screens.features.watching import Watching
from querylane_tui.screens.shared.feature import Feature

FEATURES: list[type[Feature]] = [
    Help,
    Tree,
    CodeEditor,
    Queries,
    NodesFromQueries,
    Examples,
    Searching,
    Schedules,
    Running,
    Checks,
    NodeSettingsTab,
    Data,
    RunLog,
    Graph,
    RunHistory,
    Jobs,
    Comparing,
    Lineage,
    Tracing,
    Explaining,
    Deliveries,
    Choosing,
    KeptTables,
    Adding,
    Changing,
    Renaming,
    Templates,
    Connections,
    Schemas,
    Inspecting,
    Watching,
]
