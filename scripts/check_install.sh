#!/usr/bin/env bash
# Install keenfit into a clean environment outside the checkout, from a wheel or from git, and run the main job there.
# Usage: scripts/check_install.sh wheel|git
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv env
if [ "$1" = wheel ]; then
  env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$source"
  env/bin/pip install --quiet dist/*.whl
else
  env/bin/pip install --quiet "git+file://$source"
fi
env/bin/python -m keenfit.demo
test -s demo.png
printf 'x,y,yerr\n0,1.1,0.1\n1,2.9,0.1\n2,5.1,0.1\n3,6.9,0.1\n' >line.csv
env/bin/keenfit line line.csv --json --report line.html | env/bin/python -c '
import importlib.resources, json, sys
assert abs(json.load(sys.stdin)["values"]["slope"] - 1.96) < 1e-9
assert importlib.resources.files("keenfit").joinpath("py.typed").is_file()'
touch events.root
if env/bin/keenfit line events.root:tree 2>message; then exit 1; fi
grep -qF "keenfit[root]" message
echo "Installed from $1, and the main job runs."
