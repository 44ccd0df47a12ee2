#!/bin/sh
# Pins development to the newest versions that pyproject.toml allows.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${PYTHON:-python3}" -m venv "$work"
"$work/bin/pip" install --quiet '.[dev,dev-spark]'
{
    echo "# Versions for development. Written by: make pins"
    "$work/bin/pip" list --format freeze --exclude querylane-tui --exclude pip --exclude setuptools
} > constraints.txt
