#!/bin/sh
# Installs a built wheel and the git URL, each away from the checkout, and runs the demo job.
set -eu
checkout=$(pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
.venv/bin/python -m build --wheel --outdir "$work/dist" > "$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
cd "$work"
for source in "$work"/dist/*.whl "git+file://$checkout"; do
    rm -rf venv shop
    "$checkout/.venv/bin/python" -m venv venv
    venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" "$source"
    venv/bin/python -c 'import querylane_tui.app'
    venv/bin/querylane-tui demo shop --no-open > /dev/null
    venv/bin/querylane-tui -C shop run orders 2> /dev/null | tail -n 1
    test -s shop/out/dev/daily.csv
done
