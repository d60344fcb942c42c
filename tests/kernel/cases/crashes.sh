# shellcheck shell=bash
# The server is killed at random moments while two clients make, link, rename and remove names, and use a directory as
# a mutex. No call may fail, both may never hold the mutex, and nothing may be left. It runs in the guest, on ext4.

variants() { echo root-tcp root-udp user-tcp user-udp; }

host() {
    local kills=${KILLS:-8}
    make_disk ext4
    attach_disk disk.raw
    gcc -O2 -Wall -o churn "$HERE/tools/churn.c"
    GUEST_LIMIT=$((GUEST_LIMIT + 10 * kills))
    in_guest guest "${1%-*}" "${1#*-}" "$kills" "$WORK/churn"
}

guest() {
    local account=$1 transport=$2 kills=$3 churn=$4 client kill churning options=(--listen 0.0.0.0:2049 --allow 127.0.0.0/8)
    # Over UDP a short timeout brings the clients back sooner.
    local timeout=600
    [[ $transport == tcp ]] || timeout=1
    mount_disk ext4
    serve_disk "$account" "${options[@]}"
    # Linux gives each address of a server a client of its own.
    for client in 1 2; do
        WORK=$WORK/$client mount_nfs "$transport" "127.0.0.$client" "$PORT" "timeo=$timeout"
    done

    mkfifo orders answers
    "$churn" 1/nfs 2/nfs <orders >answers &
    churning=$!
    exec 3>orders 4<answers
    for ((kill = 1; kill <= kills; kill++)); do
        echo "$SERVER_PID" >&3
        read -r -u 4 _
        wait "$SERVER_PID" 2>/dev/null || true
        serve_disk "$account" "${options[@]}" 3>&- 4<&-
    done
    exec 3>&-
    wait "$churning" || die "a program saw an error"

    expect_equal "what is left" "$(ls -A disk/export)" ""
    (($(client_resends) >= kills)) || die "the kills met no calls"
    say "no errors in $kills kills, with $(client_resends) calls sent again"
    umount --internal-only 1/nfs 2/nfs
    stop_server
}
