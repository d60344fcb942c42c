# shellcheck shell=bash
# The server is killed at random moments while two clients make, link, rename and remove names, and use a directory as
# a mutex. No call may fail, both may never hold the mutex, and nothing may be left. It runs in the guest, on ext4.
# Two variants export a tmpfs, and freeze or fill the state directory's disk.

variants() { echo root-tcp root-udp user-tcp user-udp root-udp-frozen root-udp-full; }

host() {
    local kills=${KILLS:-8} account transport state
    IFS=- read -r account transport state <<<"$1"
    make_disk ext4
    attach_disk disk.raw
    gcc -O2 -Wall -o churn "$HERE/tools/churn.c"
    GUEST_LIMIT=$((GUEST_LIMIT + 10 * kills))
    in_guest guest "$account" "$transport" "$kills" "$WORK/churn" "$state"
}

guest() {
    local account=$1 transport=$2 kills=$3 churn=$4 state=$5 client kill churning
    local options=(--listen 0.0.0.0:2049 --allow 127.0.0.0/8)
    # Over UDP a short timeout brings the clients back sooner.
    local timeout=600
    [[ $transport == tcp ]] || timeout=1
    mount_disk ext4
    [[ -z $state ]] || busybox mount -t tmpfs tmpfs disk/export
    [[ $state != full ]] || busybox mount -t tmpfs -o size=64k tmpfs disk/state
    serve_disk "$account" "${options[@]}"
    [[ $state != full ]] || ! cat /dev/zero >disk/state/filler 2>/dev/null
    # Linux gives each address of a server a client of its own.
    for client in 1 2; do
        WORK=$WORK/$client mount_nfs "$transport" "127.0.0.$client" "$PORT" "timeo=$timeout"
    done

    mkfifo orders answers
    "$churn" 1/nfs 2/nfs <orders >answers &
    churning=$!
    exec 3>orders 4<answers
    for ((kill = 1; kill <= kills; kill++)); do
        if [[ $state == frozen ]]; then
            fsfreeze --freeze disk
            # By now the server waits for that disk, and the clients must still get on.
            sleep 2
        fi
        echo "$SERVER_PID" >&3
        read -r -t 60 -u 4 _ || die "the clients stand still"
        [[ $state != frozen ]] || fsfreeze --unfreeze disk
        wait "$SERVER_PID" 2>/dev/null || true
        serve_disk "$account" "${options[@]}" 3>&- 4<&-
    done
    exec 3>&-
    wait "$churning" || die "a program saw an error"

    expect_equal "what is left" "$(ls -A disk/export)" ""
    [[ $state != full ]] || grep -q 'cannot save replies' server.log || die "the disk was not full"
    (($(client_resends) >= kills)) || die "the kills met no calls"
    say "no errors in $kills kills, with $(client_resends) calls sent again"
    umount --internal-only 1/nfs 2/nfs
    stop_server
}
