#!/usr/bin/env bash
# Runs every test that can run here, and says which cannot. A command in the arguments runs beside the tests, on
# processor time that they leave, and must succeed too.
#
# A test that needs root or the public data is marked #[ignore], and has as_root or public_data in its
# own or its module's name. The name of a file directly under tests/ does not count: cargo's filters do not see it.
set -euo pipefail
cd "$(dirname "$0")/.."
# After a plain `su`, dpkg would not find its helpers.
PATH=$PATH:/usr/sbin:/sbin

# Tests in these modules put a lab under load, and need the machine to themselves.
alone=(as_root::cleanup:: as_root::demo:: as_root::install:: as_root::reload:: as_root::router::)
# BFD gives a neighbour up after half a second, so this one waits until all else is done.
last=as_root::demo::a_cluster_

# These test programs only compute, and have no deadline. They too run on the time that the labs leave.
patient=(audit capture chain decrypt detect engine fast_path inspect language records sim sites workloads)

cargo_test() { cargo test --workspace --locked --no-fail-fast "$@"; }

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

if ((EUID != 0)) && ! unshare --user --map-root-user --net true; then
    echo "Without root the tests need user namespaces: see docs/install.md" >&2
    exit 2
fi

options=(--include-ignored)
((EUID == 0)) || options+=(--skip as_root)
[[ -v WEIR_TEST_DATA ]] || options+=(--skip public_data)

status=0
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

cargo_test --no-run --test lab --test ops
(
    chrt --idle --pid 0 $BASHPID
    "${@:-true}" || status=$?
    cargo_test --no-run
    cargo_test "${patient[@]/#/--test=}" -- "${options[@]}" --skip as_root || status=$?
    exit "$status"
) &>"$logs/idle" &
idle=$!
((EUID != 0)) || cargo_test --test lab --test ops -- "${options[@]}" "${alone[@]}" --skip $last || status=$?
wait $idle || status=$?
cat "$logs/idle"

ignored=$(cargo_test --quiet -- --list --ignored | sed -n 's/: test$//p')
if grep -v -e as_root -e public_data -e '^$' <<<"$ignored" >&2; then
    echo "The ignored tests above need as_root or public_data in their names" >&2
    exit 1
fi
programs=$(cargo_test --no-run --color never 2>&1 | sed -n 's|^ *Executable tests/.*/\(.*\)-[0-9a-f]*)$|\1|p' | sort -u)
if grep -F "${alone[@]/#/-e}" <<<"$ignored" | sort | comm -23 - <(cargo_test --quiet --test lab --test ops -- --list | sed -n 's/: test$//p' | sort) | grep . >&2; then
    echo "The tests above would never run: only lab and ops may have modules of those names" >&2
    exit 1
fi
mapfile -t others < <(grep -vxF "${patient[@]/#/-e}" <<<"$programs")

# The other tests that need root mostly wait, so they run beside the rest.
((EUID != 0)) || cargo_test --tests -- "${options[@]}" as_root "${alone[@]/#/--skip=}" &>"$logs/root" &
root=$!
cargo_test --lib --bins "${others[@]/#/--test=}" -- "${options[@]}" --skip as_root || status=$?
cargo_test --doc || status=$?
wait $root || status=$?
if ((EUID == 0)); then
    cat "$logs/root"
    cargo_test --test lab -- "${options[@]}" $last || status=$?
fi

# not_run MODULE NEED
not_run() { echo "NOT RUN: $(grep -c "$1" <<<"$ignored" || true) tests that need $2"; }
((EUID == 0)) || not_run as_root root
[[ -v WEIR_TEST_DATA ]] || not_run public_data "the public data (set WEIR_TEST_DATA to its folder)"
exit "$status"
