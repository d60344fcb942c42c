# shellcheck shell=bash
# The kernel's own NFS server in the guest, to compare with. A case sources this file, calls `need_linux_server` on the
# host and `start_linux_server` in the guest.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"

LINUX_SERVER=${KERNEL:+${KERNEL%/*}/nfs-kernel-server-1}
LINUX_NFS_PORT=2049
LINUX_MOUNT_PORT=20048

## On the host

need_linux_server() {
    need_nfs_utils
    need_packages libblkid1 libuuid1
    unpack_programs "$LINUX_SERVER" nfs-kernel-server
}

## In the guest

# start_linux_server FOLDER [OPTIONS]: exports it, by its absolute path, to the guest itself: on TCP and UDP, with 8
# threads, `sync` and `no_root_squash`. This also starts rpcbind.
start_linux_server() {
    use_nfs_utils
    start_rpcbind
    busybox mount -t nfsd nfsd /proc/fs/nfsd
    touch /var/lib/nfs/{etab,rmtab}
    "$LINUX_SERVER/exportfs" -i -o "${2:+$2,}rw,sync,insecure,no_root_squash,no_subtree_check,fsid=1" \
        "127.0.0.0/8:$(realpath "$1")"
    "$LINUX_SERVER/rpc.mountd" --foreground --port "$LINUX_MOUNT_PORT" &>>"$WORK/server.log" &
    MOUNTD_PID=$!
    "$LINUX_SERVER/rpc.nfsd" --udp --port "$LINUX_NFS_PORT" 8
    wait_until linux_server_answers
}

linux_server_answers() {
    rpcinfo -T tcp 127.0.0.1 mountd 3 &>/dev/null
}

# mount_linux_server tcp|udp FOLDER [OPTIONS]: mounts it on $WORK/nfs.
mount_linux_server() {
    EXPORT=$(realpath "$2") mount_nfs "$1" 127.0.0.1 "$LINUX_NFS_PORT" "mountport=$LINUX_MOUNT_PORT${3:+,$3}"
}

# Frees its ports, 111 among them.
stop_linux_server() {
    echo 0 >/proc/fs/nfsd/threads
    kill -TERM "$MOUNTD_PID"
    wait "$MOUNTD_PID" || true
    stop_rpcbind
}
