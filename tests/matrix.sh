#!/usr/bin/env bash
# Runs the tests of torch and Python on each supported pair of versions, for `./dev test --matrix`.
# usage: matrix.sh CACHE_DIR AGENT_PYTHON_DIR [PYTEST ARGS]
set -euo pipefail

cache=$1/matrix
agent=$2
shift 2
mapfile -t files < <(grep -rl --include='test_*.py' mark.matrix tests/e2e)

# Each torch and each Python at least once, in the fewest pairs.
pairs=${TRACERD_MATRIX:-2.4/3.10 2.7/3.11 2.9/3.12 2.11/3.13 2.16/3.14 2.16/3.15}

failed=()
for pair in $pairs; do
  torch=${pair%/*} python=${pair#*/}
  venv=$cache/torch-$torch-python-$python
  echo "== torch $torch, Python $python"
  if [[ ! -e $venv/ready ]]; then
    # uv links one copy of CUDA's libraries into every environment.
    uv venv --quiet --clear --python "$python" "$venv"
    uv pip install --quiet --python "$venv" "torch==$torch.*" numpy pytest coverage setuptools
    touch "$venv/ready"
  fi
  # The packages' loader, as Debian's Python has a sitecustomize that hides ours.
  { echo "$agent"; cat deploy/packaging/tracerd.pth; } >"$venv/lib/python$python/site-packages/tracerd.pth"
  PATH=$venv/bin:$PATH python -m pytest -m matrix "${files[@]}" "$@" || failed+=("$pair")
done
((${#failed[@]} == 0)) || { echo "failed (torch/Python): ${failed[*]}" >&2; exit 1; }
