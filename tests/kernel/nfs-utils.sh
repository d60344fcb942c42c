# shellcheck shell=bash
# Debian's NFS client programs in the guest: mount.nfs, rpc.statd, sm-notify, showmount, rpcbind and rpcinfo. A case
# sources this file, calls `need_nfs_utils` on the host and `use_nfs_utils` in the guest.

NFS_UTILS=${KERNEL:+${KERNEL%/*}/nfs-utils-2}

## On the host

need_nfs_utils() {
    need_packages libtirpc3 libwrap0 libcap2 netbase
    unpack_programs "$NFS_UTILS" nfs-common rpcbind
}

# unpack_programs FOLDER PACKAGE...: fills it once with their programs.
unpack_programs() (
    exec 9>"$1.lock"
    flock 9
    [[ ! -d $1 ]] || return 0
    local scratch
    scratch=$(mktemp -d)
    unpack_packages "$scratch" "${@:2}"
    mkdir -p "$1.new"
    # /usr/sbin/rpcinfo is a link to /usr/bin.
    find "$scratch" -path '*sbin/*' ! -type d -exec cp --dereference --preserve=mode -t "$1.new" {} +
    mv "$1.new" "$1"
    rm -rf "$scratch"
)

## In the guest

# Puts the programs where they would be installed, so that `mount` runs mount.nfs and that starts rpc.statd.
use_nfs_utils() {
    [[ ! -e $WORK/passwd-with-rpc ]] || return 0
    busybox mount -t overlay -o "ro,lowerdir=$NFS_UTILS:/usr/sbin" overlay /usr/sbin
    # Without this, the client would take its state from the host's.
    busybox mount -t tmpfs tmpfs /var/lib
    mkdir -p /var/lib/nfs/{sm,sm.bak}
    # statd runs as the owner of its folder.
    chown -R 65534:65534 /var/lib/nfs
    echo "_rpc:x:900:65534::/run/rpcbind:/usr/sbin/nologin" | cat /etc/passwd - >"$WORK/passwd-with-rpc"
    busybox mount --bind "$WORK/passwd-with-rpc" /etc/passwd
}

# Starts the system's rpcbind and sets RPCBIND_PID. Each network namespace needs a /run of its own for one.
start_rpcbind() {
    rpcbind -f &
    RPCBIND_PID=$!
    wait_until rpcbind_answers
}

rpcbind_answers() {
    rpcinfo -p 127.0.0.1 &>/dev/null
}

stop_rpcbind() {
    kill -TERM "$RPCBIND_PID"
    wait "$RPCBIND_PID" || true
}
