#!/usr/bin/env bash
# Takes a picture of the dashboard, after its chart has had some seconds to fill.
set -euo pipefail

if (($# < 2 || $# > 4)) || [[ $1 == *[\"\\]* || ! ${4:-1x1} =~ ^[0-9]+x[0-9]+$ ]]; then
    echo "usage: $0 'http://127.0.0.1:7480/#token=TOKEN' FILE.png [SECONDS] [WIDTHxHEIGHT]" >&2
    exit 2
fi
size=${4:-1920x1080}
work=$(mktemp -d)
HOME=$work TMPDIR=$work chromedriver --port=0 &>"$work/log" &
driver=$!
session=

# send METHOD PATH, with the body on standard input, which keeps the token out of curl's arguments.
send() {
    curl --silent --show-error --fail --noproxy '*' --request "$1" --data-binary @- "http://127.0.0.1:$port/session$session$2"
}

finish() {
    [[ -z $session ]] || send DELETE "" </dev/null >/dev/null || true
    kill "$driver" || true
    wait "$driver" || true
    rm -rf "$work"
}
trap finish EXIT

until port=$(grep --no-messages --only-matching --perl-regexp 'successfully on port \K\d+' "$work/log"); do
    kill -0 "$driver"
    sleep 0.1
done
flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
    --disable-component-update --disable-dev-shm-usage --remote-debugging-pipe --hide-scrollbars)
((EUID != 0)) || flags+=(--no-sandbox)
args=$(printf '"%s",' "${flags[@]}")
screen="{\"width\": ${size%x*}, \"height\": ${size#*x}, \"pixelRatio\": 1, \"mobile\": false, \"touch\": false}"
options="{\"args\": [${args%,}], \"mobileEmulation\": {\"deviceMetrics\": $screen}}"
session=/$(send POST "" <<<"{\"capabilities\": {\"alwaysMatch\": {\"goog:chromeOptions\": $options}}}" |
    grep --only-matching --perl-regexp '"sessionId":"\K\w+')
send POST /url <<<"{\"url\": \"$1\"}" >/dev/null
sleep "${3:-30}"
send GET /screenshot </dev/null | cut --delimiter '"' --fields 4 | base64 --decode >"$2"
