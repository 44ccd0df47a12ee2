"""Every engine."""

from querylane_tui.core.engines.duck.engine_type import DuckType
from querylane_tui.core.engines.engine_type import EngineType
from querylane_tui.core.engines.spark.engine_type import SparkType

LOCAL_ENGINE = DuckType()
REMOTE_ENGINES: list[EngineType] = [SparkType()]


def engines_by_connection_type() -> dict[str, EngineType]:
    return {engine.connection_type.name: engine for engine in REMOTE_ENGINES if engine.connection_type}
