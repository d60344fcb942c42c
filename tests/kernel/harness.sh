# shellcheck shell=bash
# What cases are written with. A case is a file in cases/ that defines `variants`, which prints their names, and
# `host VARIANT`, which usually boots a guest to run another of the file's functions.
#
# The guest's root is the host's, read-only, so both sides have the same programs and these variables:
#   WORK     a scratch folder: on the host a fresh one, in the guest a tmpfs
#   KERNEL   the folder that build-kernel printed
#   PACENFS, PACENFS_TOOLS   the binary under test, and the folder with the programs of tools/

# shellcheck source=tests/kernel/packages.sh
source "$HERE/packages.sh"

# The host's loopback address, as the guest sees it.
export HOST=10.0.2.2
# The guest's ordinary user, and a prefix that runs a command as that user.
USER_ID=1000
AS_USER=(setpriv --reuid "$USER_ID" --regid "$USER_ID" --clear-groups)
# Seconds after which a guest is killed. Generous, since a loaded host slows emulation severalfold.
GUEST_LIMIT=600
# More arguments for QEMU, and more options for its network.
QEMU_EXTRA=()
NETWORK_EXTRA=
# The folder that stock-kernel printed, after `use_stock_kernel`.
STOCK_KERNEL=

## On either side

say() {
    printf '%4d s  %s\n' "$SECONDS" "$*"
}

# expect_equal WHAT ACTUAL EXPECTED
expect_equal() {
    [[ $2 == "$3" ]] || die "$1: got '$2', expected '$3'"
}

# wait_until COMMAND...: tries for a minute.
wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || die "gave up waiting for: $*"
        sleep 0.05
    done
}

# start_server COMMAND...: starts a server, waits for the mount command that it prints, and sets PORT and SERVER_PID.
start_server() {
    launch_server "$@"
    wait_until server_is_ready
}

launch_server() {
    : >"$WORK/server.out"
    "$@" >"$WORK/server.out" 2>>"$WORK/server.log" &
    SERVER_PID=$!
}

server_is_ready() {
    [[ -d /proc/$SERVER_PID ]] || die "the server ended at its start"
    local printed
    printed=$(<"$WORK/server.out")
    [[ $printed =~ port=([0-9]+) || $printed =~ :([0-9]+)\ \(TCP ]] && export PORT=${BASH_REMATCH[1]}
}

# Stops the server as a service manager would. It must exit with 0.
stop_server() {
    kill -TERM "$SERVER_PID"
    wait "$SERVER_PID" || die "the server exited with status $? on SIGTERM"
    SERVER_PID=
}

kill_server() {
    kill -KILL "$SERVER_PID" 2>/dev/null || die "the server had already ended"
    wait "$SERVER_PID" 2>/dev/null || true
    SERVER_PID=
}

# Runs a function; leaves no server behind, and after a failure shows what the server logged.
with_cleanup() {
    trap 'clean_up $?' EXIT
    "$@"
}

clean_up() {
    [[ -z ${SERVER_PID:-} ]] || kill -KILL "$SERVER_PID" 2>/dev/null || true
    if (($1 != 0)) && [[ -s $WORK/server.log ]]; then
        echo "the end of the server's log:"
        tail -n 20 "$WORK/server.log"
    fi
}

## On the host

host_main() {
    cd "$WORK" || exit
    PATH=$PATH:/usr/sbin:/sbin
    with_cleanup host "$@"
}

# make_disk ext4|xfs: makes an empty file system in disk.raw.
make_disk() {
    truncate -s 2G disk.raw
    "mkfs.$1" -q disk.raw
}

# attach_disk FILE: gives the guest this image, named *.raw or *.qcow2, for `mount_disk`.
attach_disk() {
    QEMU_EXTRA+=(-drive "file=$1,format=${1##*.},if=virtio,cache=unsafe")
}

# Makes guests boot Debian's stock Linux 6.12, which has TLS, Kerberos and all that systemd needs, but no NFS over UDP.
# Their root is then writable, and the changes are lost when they end. The kernel loads most modules as it needs them.
use_stock_kernel() {
    STOCK_KERNEL=$("$HERE/stock-kernel")
}

# in_guest FUNCTION [ARGUMENT...]: boots a guest that runs the function, and fails if that does.
in_guest() {
    boot "$@" | sed -u 's/\r$//' | tee console.log | { grep --line-buffered -v -e '^guest finished' -e '^reboot: ' || true; }
    grep -qx 'guest finished with status 0' console.log || die "the guest failed"
}

# boot FUNCTION [ARGUMENT...]: runs QEMU with the guest's console on standard output and its own id in qemu.pid.
boot() {
    write_init "$@"
    local options=(
        console=ttyS0 no_timer_check quiet panic=-1 reboot=t random.trust_cpu=on "init=\"$WORK/init\""
        root=host ro rootfstype=9p "rootflags=trans=virtio,version=9p2000.L,cache=loose,msize=512000"
    )
    local kernel=(-kernel "$KERNEL/bzImage")
    if [[ $STOCK_KERNEL ]]; then
        kernel=(-kernel "$STOCK_KERNEL/vmlinuz" -initrd "$STOCK_KERNEL/initramfs")
        options+=(mitigations=off "PACENFS_MODULES=\"$STOCK_KERNEL/modules\"")
    fi
    # Programs run faster on a plain processor than on one whose extensions are emulated too.
    timeout --foreground --verbose --signal KILL "$GUEST_LIMIT" \
        qemu-system-x86_64 -accel tcg -cpu qemu64,+rdrand -m 1024 -nodefaults -no-reboot -display none -serial stdio \
        -pidfile qemu.pid "${kernel[@]}" -append "${options[*]}" \
        -fsdev local,id=host,path=/,security_model=none,readonly=on,multidevs=remap \
        -device virtio-9p-pci,fsdev=host,mount_tag=host \
        -netdev "user,id=net,ipv6=off$NETWORK_EXTRA" -device virtio-net-pci,netdev=net,romfile= \
        "${QEMU_EXTRA[@]}" </dev/null
}

write_init() {
    local call=("$HERE/call" "$CASE" guest_main "$@")
    cat >init <<EOF
#!/bin/bash
export PACENFS_GUEST=yes PATH=/usr/sbin:/usr/bin:/sbin:/bin
export CASES=${CASES@Q} KERNEL=${KERNEL@Q} PACENFS=${PACENFS@Q} PACENFS_TOOLS=${PACENFS_TOOLS@Q}
${call[*]@Q}
echo "guest finished with status \$?"
busybox reboot -nf
EOF
    chmod +x init
}

## In the guest

guest_main() {
    # What follows would wreck a host.
    [[ ${PACENFS_GUEST:-} ]] || die "guest_main runs only in the guest"
    busybox mount -t proc proc /proc
    busybox mount -t sysfs sysfs /sys
    busybox mount -t tmpfs -o size=90% tmpfs /run
    busybox ln -s /proc/self/fd /dev/fd
    busybox ip link set lo up
    busybox ip address add 10.0.2.15/24 dev eth0
    busybox ip link set eth0 up

    export WORK=/run/work HOME=/run/work TMPDIR=/run/work
    busybox mkdir -m 1777 "$WORK"
    cd "$WORK" || exit
    with_cleanup "$@"
}

# mount_disk ext4|xfs: mounts the attached image on $WORK/disk, with the folders export/ and state/ in it.
mount_disk() {
    busybox mkdir disk
    busybox mount -t "$1" /dev/vda disk
    busybox mkdir -p disk/export disk/state
}

# serve_disk root|user [OPTION...]: serves $WORK/disk/export on the guest's loopback.
serve_disk() {
    local server=("$PACENFS" serve --no-root-squash)
    if [[ $1 == user ]]; then
        # The user may not be allowed into the folder that holds the binary.
        [[ -e $WORK/pacenfs ]] || install "$PACENFS" "$WORK/pacenfs"
        chown "$USER_ID:$USER_ID" "$WORK"/disk/{export,state}
        server=("${AS_USER[@]}" "$WORK/pacenfs" serve)
    fi
    start_server "${server[@]}" "$WORK/disk/export" --state-dir "$WORK/disk/state" "${@:2}"
}

# mount_nfs tcp|udp ADDRESS PORT [OPTIONS]: mounts /export, or $EXPORT, on $WORK/nfs.
mount_nfs() {
    mkdir -p "$WORK/nfs"
    mount --internal-only -t nfs "$2:${EXPORT:-/export}" "$WORK/nfs" \
        -o "vers=3,nolock,addr=$2,proto=$1,mountproto=$1,port=$3,mountport=$3${4:+,$4}"
}

unmount_nfs() {
    cd "$WORK" || exit
    umount --internal-only nfs
}

# Makes the next reads of data, names and attributes go to the server.
forget_cached_files() {
    sync
    echo 3 >/proc/sys/vm/drop_caches
}

# Prints how many calls the kernel's client has sent again since boot.
client_resends() {
    local label _ resends
    while read -r label _ resends _; do
        [[ $label != rpc ]] || echo "$resends"
    done </proc/net/rpc/nfs
}

# Lets git commit, also in folders that belong to the server's user.
configure_git() {
    git config --global user.name Test
    git config --global user.email test@example.invalid
    git config --global init.defaultBranch main
    git config --global safe.directory '*'
}
