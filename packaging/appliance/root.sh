#!/usr/bin/env bash
# Fills a new folder with all that the appliance holds: `vmlinuz`, and its files under `root`. It needs no root.
#
# KERNEL names a linux-image package; by default Debian's current one is fetched.
# MODULES names the drivers of the machine's NICs and of the disk with its settings.
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

if (($# != 2)) || [[ ! -x $1 ]]; then
    echo "usage: $0 PATH/TO/weir NEW_FOLDER" >&2
    exit 2
fi
mkdir -- "$2"
binary=$(realpath -- "$1")
output=$(realpath -- "$2")
root=$output/root
read -ra modules <<<"${MODULES:-virtio_pci virtio_net virtio_blk virtio_console}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# shellcheck source=packaging/appliance/programs.sh
source "$(dirname "$0")/programs.sh"

add_kernel() {
    local package=${KERNEL:-} tree=$work/kernel version
    if [[ -z $package ]]; then
        package=$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')
        (cd "$work" && apt-get download --quiet "$package" >&2)
        package=$(echo "$work"/*.deb)
    fi
    dpkg-deb --extract "$package" "$tree"
    [[ -d $tree/lib ]] || ln -s usr/lib "$tree/lib"
    version=$(basename "$tree"/lib/modules/*)
    cp "$tree/boot/vmlinuz-$version" "$output/vmlinuz"

    depmod --basedir "$tree" "$version"
    modprobe --dirname "$tree" --set-version "$version" --config /dev/null --show-depends --all "${modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        cat -n | while read -r number module; do
            # They are loaded in the order of their names.
            install -D --mode 644 "$module" "$root/modules/$(printf %03d "$number")-${module##*/}"
        done
    echo "Linux $version" >&2
}

mkdir -p "$root"/{dev,etc,modules,proc,run,sys}
add_kernel
add_program "$root" "$binary" weir
strip "$root/usr/bin/weir"
add_program "$root" "$(command -v ip)" ip
add_program "$root" "$(command -v insmod)" insmod
# Policies run as this user.
echo 'nobody:*:65534:65534::/:' >"$root/etc/passwd"
