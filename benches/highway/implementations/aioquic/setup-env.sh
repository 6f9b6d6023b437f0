#!/usr/bin/env bash
# Finds a Python with the version of aioquic in VERSION, or makes one, and names it in .python.
set -euo pipefail

read -r _ version <VERSION
python=${PYTHON:-python3}
if [[ $("$python" -c 'import aioquic; print(aioquic.__version__)' 2>/dev/null) != "$version" ]]; then
    "$python" -m venv .venv
    python=$PWD/.venv/bin/python
    "$python" -m pip install --quiet "aioquic==$version"
fi
echo "$python" >.python
