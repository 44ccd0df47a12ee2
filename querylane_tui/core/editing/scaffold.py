"""New projects."""

import json
from pathlib import Path

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.layout import PACKAGE_DATA, PROJECT_FILE

DEMO = PACKAGE_DATA / "demo"
DEMO_FOLDER = "querylane-demo"


def create_project(root: Path) -> None:
    if (root / PROJECT_FILE).exists():
        raise BadRequest(f"{root} is already a project.")
    for folder in ("jobs", "templates"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / PROJECT_FILE).write_text(
        f"name = {json.dumps(root.resolve().name or 'project', ensure_ascii=False)}\n", encoding="utf-8"
    )


def write_demo(root: Path) -> bool:
    """Writes the demo unless the folder has a project already, whose files are the user's. Returns whether it did."""
    if (root / PROJECT_FILE).exists():
        return False
    files = [path.relative_to(DEMO) for path in sorted(DEMO.rglob("*")) if path.is_file()]
    # Write the project file last, so that a half-written demo is finished next time.
    for name in sorted(files, key=lambda name: name == Path(PROJECT_FILE)):
        if not (root / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes((DEMO / name).read_bytes())
    return True


def write_workflow(root: Path) -> Path:
    """Adds a GitHub Actions workflow to the repository that the project is in, and returns its path. Raises BadRequest."""
    root = root.resolve()
    repository = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    path = repository / ".github/workflows/querylane.yml"
    if path.exists():
        raise BadRequest(f"{path} is already there.")
    folder = json.dumps(root.relative_to(repository).as_posix(), ensure_ascii=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text((PACKAGE_DATA / "ci.yml").read_text().replace("FOLDER", folder), encoding="utf-8")
    return path
