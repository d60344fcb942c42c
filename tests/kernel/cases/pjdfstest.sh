# shellcheck shell=bash
# pjdfstest checks the system calls of POSIX. It runs on the kernel's own server first, and pacenfs must pass all that
# passes there.

# shellcheck source=tests/kernel/stores.sh
source "$HERE/stores.sh"
# shellcheck source=tests/kernel/linux-server.sh
source "$HERE/linux-server.sh"

USUAL_MOUNTS='ext4-udp memory-tcp'
PASS_ON_LINUX=382
# What no NFSv3 server can pass with this client.
CANNOT_PASS=(
    # The client keeps an open file that is removed under another name, so it still has a link.
    unlink::open_file_not_freed
    # It sets a time in 2106, just past the protocol's 32 bits of seconds.
    utimensat::y2038
)

variants() { echo stores; }

host() {
    local pjdfstest
    pjdfstest=$("$HERE/build-suite" pjdfstest)
    need_linux_server
    in_guest_with_stores guest "$pjdfstest"
}

guest() {
    PJDFSTEST=$1
    cat >pjdfstest.toml <<END
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
secondary_fs = "$WORK/tmpfs"
[settings]
naptime = 0.01
[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
END
    mkdir ext4/linux
    start_linux_server ext4/linux
    mount_linux_server tcp ext4/linux
    run_suite linux
    expect_equal "tests that pass on Linux" "$(tests_with ok linux | wc -l)" "$PASS_ON_LINUX"
    unmount_nfs
    stop_linux_server
    on_each_mount compare_with_linux
}

compare_with_linux() {
    run_suite "$MOUNT"
    diff <(tests_with ok linux) <(tests_with ok "$MOUNT")
}

# tests_with RESULT NAME
tests_with() {
    local ignore=
    # These make the character device 0:0, which overlayfs keeps for itself to mark removed files.
    [[ ${MOUNT:-} != overlay-* ]] || ignore='/::char /d;'
    sed -n "$ignore s/  *$1\$//p" "$2.log" | sort
}

# run_suite NAME
run_suite() {
    "$PJDFSTEST" -c pjdfstest.toml -p "$WORK/nfs" >"$1.log" 2>&1 || true
    grep -q '^Summary' "$1.log" || die "$1: pjdfstest did not finish: $(tail "$1.log")"
    say "$1: $(sed -n 's/^Summary: //; s/, 0 expected failures//p' "$1.log")"
    [[ $(tests_with FAILED "$1" | xargs) == "${CANNOT_PASS[*]}" ]] ||
        die "$1: only ${CANNOT_PASS[*]} should fail: $(grep -A 3 'FAILED$' "$1.log")"
}
