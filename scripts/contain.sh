#!/usr/bin/env bash
# Runs a command so that none of its processes or temporary files outlives it, however it ends. If it ends by itself
# and has left some, they are named, and that is a failure.
#
# Root gets a PID namespace, whose end kills all that is in it, and a file system in memory. Others get a session.
set -euo pipefail

# The processes of the command that still run.
strays() {
    local stat fields
    for stat in /proc/[0-9]*/stat; do
        { read -r fields <"$stat"; } 2>/dev/null || continue
        read -ra fields <<<"${fields##*) }"
        [[ $stat == /proc/$$/stat || ${fields[0]} == Z ]] || ((EUID != 0 && fields[3] != $$)) || left+=("${stat%/stat}")
    done
}

inside() {
    local status=0 left process files
    ((EUID != 0)) || mount -t tmpfs -o mode=1777 weir-test "$TMPDIR"
    "$@" || status=$?
    # What has been told to stop may take a moment.
    for _ in {1..50}; do
        left=()
        strays
        ((${#left[@]})) || break
        sleep 0.1
    done
    for process in "${left[@]}"; do
        echo "LEFT BEHIND: the process $(tr '\0' ' ' <"$process/cmdline")" >&2
        status=1
    done
    files=$(find "$TMPDIR" -mindepth 1 -maxdepth 2 -printf 'LEFT BEHIND: the file %P\n')
    [[ -z $files ]] || { echo "$files" >&2 && status=1; }
    exit "$status"
}

[[ ${1:-} != --inside ]] || inside "${@:2}"

TMPDIR=$(mktemp -d --tmpdir weir.XXXX)
export TMPDIR
fence=(setsid)
((EUID != 0)) || fence+=(unshare --pid --kill-child --mount-proc)
# Without `env`, a job in the background would ignore SIGINT, and so would the programs that tests send it to.
env --default-signal=INT,QUIT setpriv --pdeathsig KILL "${fence[@]}" "$0" --inside "$@" &
job=$!
trap 'kill -KILL $job 2>/dev/null || true; pkill -KILL --session $job || true; wait 2>/dev/null; rm -rf "$TMPDIR"' EXIT
# make passes a signal on, so it can come twice, and the second must not cut that short.
trap 'trap "" HUP INT TERM; exit 130' HUP INT TERM
wait $job
