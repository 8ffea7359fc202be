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

examples() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$checkout/README.md"; }

use() {
    mkdir "$1" && cd "$1"
    eval "$(examples sh)"
    examples python >example.py
    python example.py
    test "$(wc -l <buy.csv)" -gt 15
    grep -q "<svg" report.html
    cd ..
}

# A command must fail, and name the extra that it lacks.
asks_for() {
    if confacq "${@:2}" 2>said; then exit 1; fi
    grep -qF "the $1 extra" said
}

printf 'text,label\nmy card is lost,card\nwhere is my refund,refund\n' >known.csv
printf 'text\nthe card was stolen\nno money came back\nI need a new card\n' >tickets.csv
embedding=(select tickets.csv --train known.csv --embed text --budget 1 --out ask.csv)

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
python() { "${restricted[@]}" "$work/env/bin/python" "$@"; }
use from-wheel
asks_for text "${embedding[@]}"
asks_for dask select tickets.csv --train known.csv --embed text --embedder hashing --budget 1 \
    --out ask.csv --dask tcp://127.0.0.1:9

echo "== From a git URL, with every extra"
chmod -R u+w "$package"
pip uninstall --yes confacq-stream
pip install --constraint "$checkout/constraints.txt" "confacq-stream[dask,registry,text] @ git+file://localhost$checkout"
confacq() { "$work/env/bin/confacq" "$@"; }
python() { "$work/env/bin/python" "$@"; }
use from-git
confacq "${embedding[@]}"
confacq demo --seeds 1
echo "Both installs work."
