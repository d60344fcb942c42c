# shellcheck shell=bash
# The guest that runs the server loses power during a workload, and must keep whatever it acknowledged. The
# clients and their record are on the host: see tools/power-cut. A variant is a file system and a way to sync a range.
# The variants whose store never syncs show that the test can tell.
#
#   CUTS=N   cuts for each variant     SEED=N   the seed of the first

SOMETHING_LOST=3

variants() { echo {ext4,xfs}-{io-uring,msync,fsync,never}; }

host() {
    local file_system=${1%%-*} method=${1#*-} seed status=0
    seed=${SEED:-$(cksum <<<"$1" | cut -c 1-6)}
    make_disk "$file_system"
    local machine=("$HERE/call" "$CASE" machine "$file_system" "$method")
    if [[ $method != never ]]; then
        "$PACENFS_TOOLS/power-cut" "$seed" "${CUTS:-3}" "${machine[@]}"
    else
        "$PACENFS_TOOLS/power-cut" "$seed" 10 "${machine[@]}" >report || status=$?
        head -n 1 report | cut -c 1-160
        ((status == SOMETHING_LOST)) || die "a store that never syncs was not caught (status $status)"
    fi
}

# machine FILE-SYSTEM METHOD PORT: one boot, as tools/power-cut/machine.rs wants it.
#
# Killing QEMU loses the guest's memory. To lose the disk's write cache too, each boot writes to a new qcow2 layer:
# QEMU keeps the map of the blocks that are new in it in memory, until the guest flushes the disk.
machine() {
    qemu-img create -q -f qcow2 -o cluster_size=4096 -F raw -b disk.raw layer.qcow2
    attach_disk layer.qcow2
    NETWORK_EXTRA+=",hostfwd=tcp:127.0.0.1:$3-:2049"
    # Every other boot has so low a limit on dirty data that the server syncs in the background too.
    local options=()
    echo >>boots
    (($(wc -l <boots) % 2)) || options=(--client-dirty-limit 1MiB)
    { boot guest "$1" "$2" "${options[@]}" 2>&1 || true; } | tee -a console.log | announce
    qemu-img commit -q -d layer.qcow2
}

announce() {
    local line
    while read -r line; do
        [[ $line != 'guest is serving'* ]] || cat qemu.pid
    done
}

guest() {
    mount_disk "$1"
    busybox sync
    if [[ $2 == never ]]; then
        start_server "$PACENFS_TOOLS/faulty-server" never-syncs adaptive disk/export disk/state 10.0.2.15:2049
    else
        serve_disk root --listen 10.0.2.15:2049 --allow "$HOST/32" --insecure --range-sync "$2" "${@:3}"
    fi
    echo 'guest is serving'
    wait "$SERVER_PID"
}
