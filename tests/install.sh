#!/usr/bin/env bash
# Install confacq as users do, from a wheel and from a git URL, and use it outside the checkout.
# It needs PyPI, so .ci/run calls it and `make test` does not. The git install takes HEAD.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"

python3 -m venv env
pip() { env/bin/python -m pip --quiet "$@"; }

use() {
    mkdir "$1" && cd "$1"
    confacq demo
    confacq demo --files .
    confacq select log.csv --train train.csv --budget 20 --out picks.csv
    confacq replay log.csv --train train.csv --budget 20 --state state --out bought.csv
    test "$(wc -l <picks.csv)" -eq 21
    test "$(wc -l <bought.csv)" -gt 15
    grep -q "<svg" confacq-demo.html
    cd ..
}

echo "== From a wheel, with neither the package's folder nor the home folder writable"
pip wheel --no-deps --wheel-dir wheels "$checkout"
pip install --constraint "$checkout/constraints.txt" wheels/*.whl
package=$(env/bin/python -c 'import confacq_stream; print(*confacq_stream.__path__)')
mkdir home
chmod -R a-w "$package" home
# Root ignores modes, unless it gives up the right to.
restricted=(env -u XDG_CACHE_HOME -u NUMBA_CACHE_DIR HOME="$work/home")
((EUID != 0)) || restricted+=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override)
if "${restricted[@]}" touch "$package/written" 2>/dev/null; then
    echo "The package's folder could not be made read-only." >&2
    exit 1
fi
confacq() { "${restricted[@]}" "$work/env/bin/confacq" "$@"; }
use from-wheel

echo "== From a git URL"
chmod -R u+w "$package"
pip uninstall --yes confacq-stream
pip install --constraint "$checkout/constraints.txt" "git+file://$checkout"
confacq() { "$work/env/bin/confacq" "$@"; }
use from-git
echo "Both installs work."
