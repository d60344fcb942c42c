# shellcheck shell=bash
# pacenfs beside nfs-ganesha and the kernel's own server. Both want rpcbind, so all three run in the guest of
# tests/kernel. jobs.sh and loads.sh are cases for that guest, which source this file. `run --emulated` starts them.

# shellcheck source=tests/kernel/linux-server.sh
source "$HERE/linux-server.sh"

GANESHA=${KERNEL%/*}/peers/nfs-ganesha
SERVERS=(pacenfs nfs-ganesha knfsd)

## On the host

# measure ARGUMENT...: runs the case's `guest`, and leaves its lines that begin with "result" in console.log.
measure() {
    need_linux_server
    unpack_ganesha
    make_disk ext4
    attach_disk disk.raw
    GUEST_LIMIT=7200 in_guest guest "$@" | sed -u '/^result /d' >&2
}

# Unpacked, since installing it would start a daemon on the host.
unpack_ganesha() {
    need_packages libacl1 libblkid1 libdbus-1-3 libkrb5-3 libnfsidmap1 libntirpc4.3 liburcu8 libwbclient0
    [[ ! -d $GANESHA ]] || return 0
    mkdir -p "${GANESHA%/*}"
    unpack_packages peers nfs-ganesha nfs-ganesha-vfs
    mv peers "$GANESHA"
}

## In the guest

# All serve $WORK/disk/export.
start_servers() {
    mount_disk ext4
    serve_disk root --listen 127.0.0.1:0
    start_linux_server disk/export
    # With fewer threads than calls in flight, fewer stable writes would share a sync.
    echo 64 >/proc/fs/nfsd/threads
    start_ganesha
}

# ports_of SERVER: prints those of NFS and MOUNT.
ports_of() {
    case $1 in
    pacenfs) echo "$PORT $PORT" ;;
    nfs-ganesha) echo 2052 2053 ;;
    knfsd) echo "$LINUX_NFS_PORT $LINUX_MOUNT_PORT" ;;
    esac
}

# turns ROUND: prints the servers in another order each round, since one may pay for the write-back of the one before.
turns() {
    local first=$(($1 % ${#SERVERS[@]}))
    echo "${SERVERS[@]:first}" "${SERVERS[@]:0:first}"
}

start_ganesha() {
    local plugin
    plugin=$(find "$GANESHA" -name libfsalvfs.so)
    cat >ganesha.conf <<END
NFS_CORE_PARAM {
    Protocols = 3; NFS_Port = 2052; MNT_Port = 2053; Bind_addr = 127.0.0.1;
    Enable_NLM = false; Enable_RQUOTA = false; Plugins_Dir = "${plugin%/*}";
}
NFSv4 { Graceless = true; }
EXPORT {
    Export_Id = 1; Path = "$WORK/disk/export"; Protocols = 3; Access_Type = RW; Squash = No_Root_Squash; SecType = sys;
    FSAL { Name = VFS; }
}
END
    mkdir -p /var/lib/nfs/ganesha
    LD_LIBRARY_PATH=$GANESHA/usr/lib/ganesha:${plugin%/*}:${plugin%/*/*} \
        "$GANESHA/usr/bin/ganesha.nfsd" -F -f "$WORK/ganesha.conf" -L "$WORK/server.log" -p "$WORK/ganesha.pid" &
    wait_until grep -q 'NFS SERVER INITIALIZED' server.log
}
