#!/usr/bin/env bash
# Checks the dashboard's JavaScript. The pinned tools are installed in FOLDER if they are not there yet.
set -euo pipefail

if (($# != 1)); then
    echo "usage: $0 FOLDER" >&2
    exit 2
fi
mkdir -p -- "$1"
tools=$(realpath -- "$1")
cd "$(dirname "$0")/.."

if ! cmp --quiet lint/package-lock.json "$tools/installed"; then
    cp lint/package.json lint/package-lock.json "$tools"
    (cd "$tools" && npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier)
    cp lint/package-lock.json "$tools/installed"
fi
# A configuration finds its imports from where it lies.
cp lint/eslint.config.mjs "$tools"
"$tools/node_modules/.bin/tsc" --checkJs --noEmit --project lint/tsconfig.json
"$tools/node_modules/.bin/eslint" --config "$tools/eslint.config.mjs" --max-warnings 0 .
