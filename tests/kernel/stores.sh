# shellcheck shell=bash
# For cases that run one workload on several kinds of store and both transports, in one guest.
#
#   MOUNTS='STORE-TRANSPORT ...'   these, such as 'ext4-udp memory-tcp', or 'all', instead of the case's USUAL_MOUNTS
#   SCALE=N                        N times as much work on each

ALL_MOUNTS=$(echo {ext4,xfs,tmpfs,overlay,memory}-{tcp,udp})

## On the host

# in_guest_with_stores FUNCTION [ARGUMENT...]: as in_guest, and the function may call on_each_mount and read SCALE.
in_guest_with_stores() {
    local mounts=${MOUNTS:-$USUAL_MOUNTS} scale=${SCALE:-1} mount file_system
    [[ $mounts != all ]] || mounts=$ALL_MOUNTS
    [[ $scale =~ ^[1-9][0-9]*$ ]] || die "SCALE is '$scale', not a number from 1 up"
    for mount in $mounts; do
        [[ " $ALL_MOUNTS " == *" $mount "* ]] || die "'$mount' in MOUNTS is not one of: $ALL_MOUNTS"
    done
    for file_system in ext4 xfs; do
        make_disk "$file_system"
        mv disk.raw "$file_system.raw"
        attach_disk "$file_system.raw"
    done
    GUEST_LIMIT=$((2 * GUEST_LIMIT * scale))
    in_guest with_stores "$mounts" "$scale" "$@"
}

## In the guest

with_stores() {
    MOUNTS=$1 SCALE=$2
    mkdir ext4 xfs tmpfs overlay
    busybox mount -t ext4 /dev/vda ext4
    busybox mount -t xfs /dev/vdb xfs
    busybox mount -t tmpfs tmpfs tmpfs
    # As in a container: all layers are on one disk, and the exported folders come from the image.
    mkdir -p ext4/layers/{image/{tcp,udp}/export,upper,work}
    busybox mount -t overlay -o lowerdir=ext4/layers/image,upperdir=ext4/layers/upper,workdir=ext4/layers/work \
        overlay overlay
    "${@:3}"
}

# on_each_mount FUNCTION [ARGUMENT...]: calls it with a new server's empty export on $WORK/nfs, and MOUNT set.
on_each_mount() {
    for MOUNT in $MOUNTS; do
        local store=${MOUNT%-*} transport=${MOUNT#*-}
        if [[ $store == memory ]]; then
            start_server "$PACENFS" serve --memory --no-root-squash
            EXPORT=/memory mount_nfs "$transport" 127.0.0.1 "$PORT"
        else
            mkdir -p "$store/$transport/export"
            start_server "$PACENFS" serve "$store/$transport/export" --state-dir state --no-root-squash
            mount_nfs "$transport" 127.0.0.1 "$PORT"
        fi
        "$@"
        unmount_nfs
        stop_server
        ! grep -E 'ERROR|panicked' server.log || die "$MOUNT: the server logged a fault"
    done
}

# calls_sent NUMBER: prints how many calls of that NFS procedure the kernel's client has made since boot.
calls_sent() {
    local fields
    while read -ra fields; do
        [[ ${fields[0]} != proc3 ]] || echo "${fields[2 + $1]}"
    done </proc/net/rpc/nfs
}
