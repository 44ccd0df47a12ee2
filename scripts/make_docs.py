"""Rewrites what the manual takes from the product: the key reference and the README's screenshot."""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from querylane_tui.app import QuerylaneApp
from querylane_tui.core.editing.scaffold import write_demo
from querylane_tui.screens.shared.keys import key_reference
from querylane_tui.screens.workspace import all_actions
from querylane_tui.widgets.node_tree import Item

DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = "## Reference\n\n"


async def screenshot(folder: Path) -> str:
    write_demo(folder)
    app = QuerylaneApp(folder)
    app.title, app.theme = "querylane-tui", "dark"
    async with app.run_test(size=(104, 24)) as pilot:
        await app.keys.ready.wait()
        workspace = app.workspace
        for job in ("orders", "stock"):
            workspace.state.select(Item("job", job))
            await workspace.perform("run_job")
            while workspace.state.run:
                await pilot.pause()
        workspace.show_tab("checks", focus=False)
        await pilot.pause()
        picture = app.export_screenshot(simplify=True)
    # A README can't load fonts.
    return re.sub(r"@font-face\s*\{.*?\}\s*", "", picture, flags=re.DOTALL).replace(
        "<svg ", '<svg xml:space="preserve" ', 1
    )


if __name__ == "__main__":
    keys = DOCS / "keys.md"
    keys.write_text(keys.read_text().partition(REFERENCE)[0] + REFERENCE + key_reference(all_actions()))
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["XDG_CONFIG_HOME"] = temporary
        (DOCS / "screenshot.svg").write_text(asyncio.run(screenshot(Path(temporary) / "shop")))
