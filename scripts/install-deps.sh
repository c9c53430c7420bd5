#!/usr/bin/env bash
# Installs what is missing for each named purpose: appliance, bench, build, deb, fuzz, lab, lint, qemu or test.
# When nothing is missing it changes nothing, and needs neither root nor a network.
set -euo pipefail

# An ordinary user's PATH often lacks the folders that hold tc and ethtool.
PATH=$PATH:/usr/sbin:/sbin
packages=()
components=()
tools=()

fail() {
    echo "$*" >&2
    exit 2
}

have() { command -v "$1" >/dev/null; }

# program NAME PACKAGE
program() { have "$1" || packages+=("$2"); }

# header NAME PACKAGE
header() { [[ -e /usr/include/$1 || -e /usr/local/include/$1 ]] || packages+=("$2"); }

# path FILE PACKAGE
path() { [[ -e $1 ]] || packages+=("$2"); }

# component CARGO_COMMAND COMPONENT
component() { cargo "$1" --version &>/dev/null || components+=("$2"); }

# tool CARGO_COMMAND VERSION
tool() { cargo "$1" --version &>/dev/null || tools+=("cargo-$1@$2"); }

check_rust() {
    local needed found
    needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$(dirname "$0")/../Cargo.toml")
    have cargo || fail "Weir needs Rust $needed or later. Install it from https://rustup.rs."
    found=$(rustc --version | cut -d ' ' -f 2)
    printf '%s\n' "$needed" "$found" | sort --version-sort --check=quiet ||
        fail "Weir needs Rust $needed or later, and this is $found. Run: rustup update"
}

find_missing() {
    case $1 in
    appliance)
        program cpio cpio
        program depmod kmod
        program ip iproute2
        program objcopy binutils
        path /usr/lib/systemd/boot/efi/linuxx64.efi.stub systemd-boot-efi
        ;;
    bench)
        program pkg-config pkg-config
        header dpdk/rte_acl.h libdpdk-dev
        header xdp/xsk.h libxdp-dev
        program xdp-filter xdp-tools
        program ip iproute2
        program ethtool ethtool
        program nft nftables
        ;;
    build)
        check_rust
        program cc build-essential
        program "${CLANG:-clang}" clang
        header stdlib.h libc6-dev
        header linux/bpf.h linux-libc-dev
        header bpf/bpf_helpers.h libbpf-dev
        ;;
    deb)
        program dpkg-shlibdeps dpkg-dev
        program strip binutils
        ;;
    fuzz)
        program c++ build-essential
        program ip iproute2
        program openssl openssl
        tool fuzz 0.13
        ;;
    lab)
        program ip iproute2
        program tc iproute2
        program ethtool ethtool
        program nft nftables
        program curl curl
        program bird bird2
        program etcd etcd-server
        program swtpm swtpm
        program swtpm_setup swtpm-tools
        program softflowd softflowd
        program openssl openssl
        program wg wireguard-tools
        program wireguard-go wireguard-go
        program ping iputils-ping
        program socat socat
        path /etc/protocols netbase
        ;;
    lint)
        program shellcheck shellcheck
        program luacheck lua-check
        program node nodejs
        program npm npm
        component fmt rustfmt
        component clippy clippy
        tool deny 0.19
        ;;
    qemu)
        program qemu-system-x86_64 qemu-system-x86
        program pkill procps
        program swtpm swtpm
        program swtpm_setup swtpm-tools
        path /usr/share/OVMF/OVMF_CODE_4M.fd ovmf
        ;;
    test)
        program bird bird2
        program etcd etcd-server
        program systemd-analyze systemd
        program chromium chromium
        program chromedriver chromium-driver
        program curl curl
        program tshark tshark
        program cbc coinor-cbc
        program promtool promtool
        program swtpm swtpm
        program swtpm_setup swtpm-tools
        program tpm2_quote tpm2-tools
        program openssl openssl
        program rpki-client rpki-client
        program valgrind valgrind
        program pkill procps
        ;;
    *) fail "usage: $0 [appliance] [bench] [build] [deb] [fuzz] [lab] [lint] [qemu] [test]" ;;
    esac
}

# mask UNIT...
mask() {
    local unit as_root=(env)
    ((EUID == 0)) || as_root=(sudo)
    echo "Masking $*" >&2
    "${as_root[@]}" mkdir -p /etc/systemd/system
    for unit in "${@/#//etc/systemd/system/}"; do
        [[ -e $unit ]] || "${as_root[@]}" ln -s /dev/null "$unit"
    done
}

install_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --option DPkg::Lock::Timeout=120)
    have apt-get || fail "Install what Debian calls: $*"
    if ((EUID != 0)); then
        have sudo || fail "As root, run: apt-get update && apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    # The package would fetch the world's RPKI at once, and then every hour. The tests only give it files.
    [[ " $* " != *" rpki-client "* ]] || mask rpki-client.{service,timer}
    # The package would start a server that asks for no password. The lab starts its own.
    [[ " $* " != *" etcd-server "* ]] || mask etcd.service
    echo "Installing $*" >&2
    # One broken source fails the update, though the packages may well come from another.
    "${apt[@]}" update >&2 || echo "apt-get update failed; trying with the lists at hand" >&2
    # Before Debian 13 it comes only with the server, which asks for no password either.
    if [[ " $* " == *" promtool "* ]] && ! apt-cache show promtool 2>/dev/null | grep '^Package' >/dev/null; then
        mask prometheus.service
        set -- "${@/#promtool/prometheus}"
    fi
    "${apt[@]}" install --yes --no-install-recommends "$@" >&2
}

# Debian has none of these. conda-forge's build saves minutes of compiling, for those who have its installer.
install_tool() {
    local home=${CARGO_HOME:-$HOME/.cargo} name=${1%@*} version=${1#*@}
    echo "Installing $name" >&2
    if have micromamba && micromamba create --quiet --yes --prefix "$home/$name" --channel conda-forge "$name=$version" >&2; then
        mkdir -p "$home/bin"
        ln -sf "$home/$name/bin/$name" "$home/bin/"
    else
        cargo install --locked "$name" --version "^$version"
    fi
}

for purpose in "$@"; do
    find_missing "$purpose"
done
if ((${#packages[@]})); then
    install_packages "${packages[@]}"
fi
if ((${#components[@]})); then
    have rustup || fail "Install these parts of Rust: ${components[*]}"
    rustup component add "${components[@]}"
fi
for name in "${tools[@]}"; do
    install_tool "$name"
done
