# shellcheck shell=bash
# Installs Debian packages.

# Prints a message and ends the script with a failure.
die() {
    echo "error: $*" >&2
    exit 1
}

# need_packages PACKAGE...: installs those that are missing, as root or through sudo.
need_packages() {
    command -v dpkg-query >/dev/null || die "this needs Debian, for the packages: $*"
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local remedy="as root, run: apt-get install --no-install-recommends ${missing[*]}"
    if ((EUID != 0)); then
        sudo -v 2>/dev/null || die "packages are missing and sudo is not available; $remedy"
        apt=(sudo "${apt[@]}")
    fi
    echo "installing ${missing[*]}" >&2
    "${apt[@]}" update >&2 || echo "apt-get update failed; trying the package lists as they are" >&2
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null || die "apt-get failed; $remedy"
}

# unpack_packages FOLDER PACKAGE...: puts their files there. Installing them would start daemons.
unpack_packages() (
    local package download=(apt-get -qq -o APT::Sandbox::User=root download "${@:2}")
    mkdir -p "$1"
    cd "$1" || exit
    "${download[@]}" || { apt-get -qq update && "${download[@]}"; }
    for package in *.deb; do dpkg-deb --extract "$package" .; done
    rm ./*.deb
)
