#!/usr/bin/env bash
# Turns a folder from root.sh into a unified kernel image. The same folder and stub give the same bytes.
#
# With `module`, the image runs an attested sender's module in place of a gate.
set -euo pipefail

if [[ ! -f ${1:-}/vmlinuz || ! $#:${3:-} =~ ^(2:|3:module)$ ]]; then
    echo "usage: $0 FOLDER IMAGE [module]" >&2
    exit 2
fi
folder=$(realpath -- "$1")
stub=/usr/lib/systemd/boot/efi/linuxx64.efi.stub
export SOURCE_DATE_EPOCH=0 LC_ALL=C

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Devices get no access to memory that was not lent to them, and the console takes no commands.
# All after `--` goes to the first process.
# On a busy hypervisor the test of the timer can fail, which ends the boot.
options=(no_timer_check console=tty0 console=ttyS0 quiet panic=10 lockdown=integrity intel_iommu=on iommu.strict=1
    sysctl.kernel.sysrq=0 rdinit=/usr/bin/weir -- appliance "${3:-boot}")
printf '%s\0' "${options[*]}" >"$work/cmdline"
printf 'ID=weir\nNAME="Weir appliance"\n' >"$work/osrel"
cp "$folder/vmlinuz" "$work/linux"

# Folders inherit this bit from the one that the build runs in.
chmod -R g-s "$folder/root"
find "$folder/root" -exec touch --no-dereference --date @0 {} +
(cd "$folder/root" && find . -print0 | sort --zero-terminated |
    cpio --quiet --null --create --format newc --owner 0:0 --reproducible) | gzip --fast --no-name >"$work/initrd"

read -r size start < <(objdump --section-headers "$stub" | awk '$1 ~ /^[0-9]+$/ { last = $3 " " $4 } END { print last }')
end=$((16#$start + 16#$size))
sections=()
for name in osrel cmdline initrd linux; do
    start=$(((end + 4095) / 4096 * 4096))
    end=$((start + $(stat --format %s "$work/$name")))
    sections+=(--add-section ".$name=$work/$name" --change-section-vma ".$name=$start")
done
objcopy --preserve-dates "${sections[@]}" "$stub" "$work/image"
cp -- "$work/image" "$2"
