#!/bin/sh
# Runs the tests with the lowest version of each dependency that pyproject.toml allows,
# and then with the newest of each on the Python that NEWEST_PYTHON names. Arguments go to pytest.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

try() {
    python=$1 resolution=$2
    shift 2
    echo "== $("$python" --version), $resolution"
    .venv/bin/uv venv --quiet --python "$python" "$work/$resolution"
    .venv/bin/uv pip install --quiet --python "$work/$resolution" --resolution "$resolution" --editable '.[dev,dev-spark]'
    "$work/$resolution/bin/pytest" -n auto "$@"
}

command -v "$NEWEST_PYTHON" > /dev/null || { echo "There is no $NEWEST_PYTHON. Give its path: make versions NEWEST_PYTHON=..." >&2; exit 2; }
try .venv/bin/python lowest-direct "$@"
try "$NEWEST_PYTHON" highest "$@"
