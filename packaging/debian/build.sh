#!/usr/bin/env bash
# Packages a built weir for Debian and Ubuntu, and prints the package's path. It needs no root.
set -euo pipefail
umask 022

if (($# != 2)) || [[ ! -x $1 ]]; then
    echo "usage: $0 PATH/TO/weir OUTPUT_FOLDER" >&2
    exit 2
fi
mkdir -p -- "$2"
binary=$(realpath -- "$1")
output=$(realpath -- "$2")
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/weir
doc=$root/usr/share/doc/weir

version=$("$binary" --version | cut -d ' ' -f 2 | tr - '~')
architecture=$(dpkg --print-architecture)
maintainer="${DEBFULLNAME:-The Weir authors} <${DEBEMAIL:-weir@example.org}>"
# With this, the same binary and sources give the same package.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# put FOLDER FILE...
put() { install -D --mode 644 --target-directory "$@"; }

# The notices of the libraries that are built into the program.
third_party() {
    local name version licence
    cargo tree --locked --package weir --edges normal,build,no-proc-macro --prefix none --format '{p} {l}' |
        grep -v ' (/' | sed 's/ (\*)$//' | LC_ALL=C sort --unique |
        while read -r name version licence; do
            printf '\n==== %s %s: %s\n\n' "$name" "$version" "$licence"
            local folders=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
            find "${folders[0]}" -maxdepth 2 -type f -regextype egrep \
                -iregex '.*/(licen[cs]e|copying|copyright|notice)[^/]*' -print0 |
                LC_ALL=C sort --zero-terminated | xargs --null --no-run-if-empty cat
        done
}

add_files() {
    install -D "$binary" "$root/usr/bin/weir"
    strip --remove-section=.comment --remove-section=.note "$root/usr/bin/weir"
    "$binary" manuals "$root/usr/share" >/dev/null
    install -d "$root/etc/weir"
    put "$root/usr/lib/systemd/system" packaging/weir.service
    install -D --mode 644 packaging/weir.sysusers "$root/usr/lib/sysusers.d/weir.conf"
    put "$root/usr/include/weir" bpf/programs/weir.h
    put "$root/usr/share/weir/policies" policies/*.lua
    put "$root/usr/share/weir/policies/guide" policies/guide/*.lua
    put "$root/usr/share/weir/grafana" packaging/grafana/weir.json
    put "$doc" packaging/debian/copyright
    put "$doc/manual" docs/*
    put "$doc/examples" examples/*
    sed 's|](docs/|](manual/|g' README.md >"$doc/README.md"
    third_party >"$doc/third-party"
    printf 'weir (%s) unstable; urgency=medium\n\n  * Weir %s.\n\n -- %s  %s\n' "$version" "$version" \
        "$maintainer" "$(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")" >"$doc/changelog"
    gzip --best --no-name "$doc/changelog" "$doc/third-party" "$root"/usr/share/man/man1/*
}

add_control() {
    local libraries control
    install -D --target-directory "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
    # dpkg-shlibdeps expects a source package.
    touch "$work/debian/control"
    libraries=$(cd "$work" && dpkg-shlibdeps -O debian/weir/usr/bin/weir)
    control=$(<packaging/debian/control)
    control=${control/@VERSION@/"$version"}
    control=${control/@ARCHITECTURE@/"$architecture"}
    control=${control/@MAINTAINER@/"$maintainer"}
    control=${control/@SIZE@/"$(du --summarize --apparent-size --block-size 1K "$root/usr" | cut -f 1)"}
    echo "${control/@LIBRARIES@/"${libraries#*=}"}" >"$root/DEBIAN/control"
    (cd "$root" && find usr -type f -print0 | LC_ALL=C sort --zero-terminated | xargs --null md5sum >DEBIAN/md5sums)
}

add_files
add_control
package=$output/weir_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$package" >&2
echo "$package"
