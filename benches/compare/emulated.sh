# shellcheck shell=bash
# pacenfs beside nfs-ganesha and the kernel's own server. Both want rpcbind, so all three run in the guest of
# tests/kernel, of which this is a case. `run --emulated` starts it.

# shellcheck source=tests/kernel/linux-server.sh
source "$HERE/linux-server.sh"

GANESHA=${KERNEL%/*}/peers/nfs-ganesha
SERVERS=(pacenfs nfs-ganesha knfsd)
ROUNDS=5
# Each is a title, the figure to show, and the arguments of `pacenfs bench`.
LOADS=(
    'GETATTR, LOOKUP, ACCESS (calls/s)|.calls_per_second|--op metadata --depth 32 --files 32'
    'GETATTR, one at a time (µs)|.procedures.GETATTR.p50_us|--op getattr --clients 1 --depth 1'
    '8 KiB random READ (calls/s)|.calls_per_second|--op random-read --file-size 1MiB'
    '1 MiB READ (MB/s)|.bytes_per_second / 1e6|--op read --size 1MiB --depth 4 --file-size 1MiB'
    '8 KiB WRITE (calls/s)|.calls_per_second|--op write --file-size 1MiB'
    '8 KiB stable WRITE (calls/s)|.calls_per_second|--op stable-write --clients 1 --file-size 1MiB'
)

host() {
    need_linux_server
    unpack_ganesha
    make_disk ext4
    attach_disk disk.raw
    in_guest guest | sed '/^result /d'
    report
}

# Unpacked, since installing it would start a daemon on the host.
unpack_ganesha() {
    need_packages libacl1 libblkid1 libdbus-1-3 libkrb5-3 libnfsidmap1 libntirpc4.3 liburcu8 libwbclient0
    [[ ! -d $GANESHA ]] || return 0
    mkdir -p "${GANESHA%/*}"
    unpack_packages peers nfs-ganesha nfs-ganesha-vfs
    mv peers "$GANESHA"
}

report() {
    echo "| load | ${SERVERS[*]/%/ |}"
    echo "|---|--:|--:|--:|"
    local index title figure server
    for index in "${!LOADS[@]}"; do
        IFS='|' read -r title figure _ <<<"${LOADS[index]}"
        printf '| %s |' "$title"
        for server in "${SERVERS[@]}"; do
            sed -n "s/^result $index $server //p" console.log |
                jq -sj "map($figure | round) | sort | \" \(.[length / 2 | floor]) (\(first) to \(last)) |\""
        done
        echo
    done
}

guest() {
    mount_disk ext4
    serve_disk root --listen 127.0.0.1:0
    start_linux_server disk/export
    # With fewer threads than calls in flight, fewer stable writes would share a sync.
    echo 64 >/proc/fs/nfsd/threads
    start_ganesha
    local -A ports=([pacenfs]="$PORT $PORT" [knfsd]="$LINUX_NFS_PORT $LINUX_MOUNT_PORT" [nfs-ganesha]='2052 2053')
    local index round turn server port mount_port arguments result
    for index in "${!LOADS[@]}"; do
        read -ra arguments <<<"${LOADS[index]##*|}"
        for ((round = 0; round < ROUNDS; round++)); do
            for turn in "${!SERVERS[@]}"; do
                server=${SERVERS[(round + turn) % ${#SERVERS[@]}]}
                read -r port mount_port <<<"${ports[$server]}"
                result=$("$PACENFS" bench "nfs://127.0.0.1:$port$WORK/disk/export" --mount-port "$mount_port" \
                    --json --duration 500ms "${arguments[@]}" 2>>server.log)
                echo "result $index $server ${result//[$' \n']/}"
            done
        done
    done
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
