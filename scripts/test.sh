#!/usr/bin/env bash
# Runs every test that can run here, and says which cannot. A command in the arguments runs beside the tests, on
# processor time that they leave, and must succeed too.
#
# A test that needs root or the public data is marked #[ignore], and has as_root or public_data in its
# own or its module's name. The name of a file directly under tests/ does not count: cargo's filters do not see it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Tests in these modules put a lab under load, and need the machine to themselves.
alone=(as_root::cleanup:: as_root::demo:: as_root::install:: as_root::reload:: as_root::router::)
# BFD gives a neighbour up after half a second, so this one also waits until the command beside the tests is done.
last=as_root::demo::a_cluster_

# Without `env`, a job in the background would ignore Ctrl-C.
cargo_test() { env --default-signal=INT cargo test --workspace --locked "$@"; }

if [[ -n ${WEIR_TEST_DATA:-} ]]; then
    if [[ ! -d $WEIR_TEST_DATA ]]; then
        echo "WEIR_TEST_DATA is $WEIR_TEST_DATA, which is not a folder" >&2
        exit 2
    fi
    # Each crate's tests run in that crate's folder.
    WEIR_TEST_DATA=$(realpath "$WEIR_TEST_DATA")
else
    unset WEIR_TEST_DATA
fi

cargo_test --no-run
ignored=$(cargo_test --quiet -- --list --ignored | sed -n 's/: test$//p')
if grep -v -e as_root -e public_data -e '^$' <<<"$ignored" >&2; then
    echo "The ignored tests above need as_root or public_data in their names" >&2
    exit 1
fi

options=(--include-ignored)
notes=()

# leave_out MODULE NEED
leave_out() {
    options+=(--skip "$1")
    notes+=("NOT RUN: $(grep -c "$1" <<<"$ignored" || true) tests that need $2")
}

((EUID == 0)) || leave_out as_root root
[[ -v WEIR_TEST_DATA ]] || leave_out public_data "the public data (set WEIR_TEST_DATA to its folder)"

status=0
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
env --default-signal=INT chrt --idle 0 "${@:-true}" &>"$logs/beside" &
beside=$!
if ((EUID == 0)); then
    # The other tests that need root mostly wait, and the rest mostly compute, so the two groups run side by side.
    cargo_test --no-fail-fast --tests -- "${options[@]}" as_root "${alone[@]/#/--skip=}" &>"$logs/root" &
    cargo_test --no-fail-fast -- "${options[@]}" --skip as_root || status=$?
    wait $! || status=$?
    cat "$logs/root"
    cargo_test --no-fail-fast --tests -- "${options[@]}" "${alone[@]}" --skip $last || status=$?
else
    cargo_test --no-fail-fast -- "${options[@]}" || status=$?
fi
wait $beside || status=$?
cat "$logs/beside"
if ((EUID == 0)); then
    cargo_test --test lab -- "${options[@]}" $last || status=$?
fi
for note in "${notes[@]}"; do
    echo "$note"
done
exit "$status"
