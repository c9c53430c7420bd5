#!/usr/bin/env bash
# Runs fuzz targets one after the other, and fails if any finds a fault. All that it makes goes into FOLDER.
set -euo pipefail

if (($# < 2)) || [[ ! $2 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 FOLDER SECONDS [TARGET...]" >&2
    exit 2
fi
work=$(realpath --canonicalize-missing "$1")
seconds=$2
targets=("${@:3}")
cd "$(dirname "$0")/.."

mapfile -t known < <(basename --suffix .rs fuzz/targets/*.rs)
((${#targets[@]})) || targets=("${known[@]}")
for target in "${targets[@]}"; do
    [[ -f fuzz/targets/$target.rs ]] || { echo "$target is not one of: ${known[*]}" >&2 && exit 2; }
done

# cargo-fuzz writes beside its package, so it gets a copy, which starts from the workspace's versions of the libraries.
mkdir -p "$work/fuzz"
cp --recursive --preserve=timestamps fuzz/. Cargo.lock "$work/fuzz"
ln -sfn -t "$work" "$PWD/crates" "$PWD/Cargo.toml"
options=(--dev --sanitizer none --fuzz-dir "$work/fuzz" --target-dir "$work/build")
cargo fuzz build "${options[@]}"

# In a network of its own, a fuzzed gate may also announce routes.
within=(unshare --map-root-user --net sh -c 'ip link set lo up && WEIR_FUZZ_OWN_NETWORK=1 exec "$@"' sh)
"${within[@]}" true || { echo "NOT RUN: diversions and escalations, which need a user namespace" && within=(); }

# In memory, since some checks wait for a database to reach the disk.
scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT
status=0
for target in "${targets[@]}"; do
    corpus=$work/corpus/$target
    log=$work/$target.log
    mkdir -p "$corpus"
    if TMPDIR=$scratch WEIR_FUZZ_CORPUS=$corpus "${within[@]}" cargo fuzz run "${options[@]}" "$target" "$corpus" -- \
        -max_total_time="$seconds" -max_len=16384 -timeout=30 -rss_limit_mb=2048 \
        -entropic_scale_per_exec_time=1 &>"$log"; then
        sed -n "s/^#\([0-9]*\)\tDONE *cov: \([0-9]*\).*/$target: \1 inputs, \2 edges, no fault/p" "$log"
    else
        echo "$target: FAILED, see $log"
        grep -A 1 -e 'panicked at' -e '^SUMMARY' "$log" | tail -n 6 || true
        status=1
    fi
done
exit "$status"
