# shellcheck shell=bash
# A thousand READs of one file hang. Another file of that export, and another export, are still served over the same
# connection. When the file recovers, its reader gets the right data.

variants() { echo tcp; }

host() { in_guest guest; }

guest() {
    mkdir export other
    head -c 8192000 /dev/urandom >export/stuck
    head -c 1M /dev/urandom | tee original >export/healthy
    start_server "$PACENFS_TOOLS/faulty-server" hangs adaptive export state 127.0.0.1:2049
    mount_nfs tcp 127.0.0.1 "$PORT" rsize=8192
    WORK=$WORK/other EXPORT=/other mount_nfs tcp 127.0.0.1 "$PORT"
    expect_equal "the mounts' connections" "$(ss -Htn state established "dport = :$PORT" | wc -l)" 1

    local before reader copy
    before=$(client_calls)
    dd if=nfs/stuck of=recovered bs=8192000 iflag=direct status=none &
    reader=$!
    wait_until has_sent $((before + 1000))
    # A call behind a full connection would wait for ever.
    for copy in nfs/copy other/nfs/copy; do
        timeout --signal KILL 60 dd if=nfs/healthy of="$copy" iflag=direct bs=64K conv=fsync status=none ||
            die "the stuck file held up $copy"
        timeout --signal KILL 60 dd if="$copy" iflag=direct bs=64K status=none | cmp original
    done
    [[ ! -s recovered ]] || die "the file did not hang"

    kill -USR1 "$SERVER_PID"
    wait "$reader"
    cmp export/stuck recovered
    umount --internal-only other/nfs
    unmount_nfs
    stop_server
    say "two mounts went on working over a connection with 1,000 stuck READs"
}

client_calls() {
    busybox awk '$1 == "rpc" { print $2 }' /proc/net/rpc/nfs
}

has_sent() {
    (($(client_calls) >= $1))
}
