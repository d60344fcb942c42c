# shellcheck shell=bash
# 160 MB over UDP, across a 1500-byte link, to a store that stalls for up to 50 ms at a time: without pacing and then
# with it. The server is in a network namespace of the guest. Root may enlarge its socket's buffer; an ordinary user
# is held to the kernel's default limit.

SERVER=10.1.0.2
IN_SERVER=(ip netns exec server)

variants() { echo udp; }

host() {
    head -c 160MB /dev/urandom >random
    in_guest guest "$WORK/random"
}

guest() {
    make_link
    cp "$1" original
    install "$PACENFS_TOOLS/faulty-server" .

    local dropped resent account
    write_file off root
    ((dropped >= 10)) || die "too few calls were dropped without pacing to prove anything"
    local resent_without_pacing=$resent
    for account in root user; do
        write_file adaptive "$account"
        expect_equal "calls dropped with pacing" "$dropped" 0
        ((resent * 10 <= resent_without_pacing)) || die "resends did not fall tenfold"
    done
}

make_link() {
    ip netns add server
    ip link add near mtu 1500 type veth peer far mtu 1500 netns server
    ip address add 10.1.0.1/24 dev near
    ip link set near up
    "${IN_SERVER[@]}" ip address add "$SERVER/24" dev far
    "${IN_SERVER[@]}" ip link set far up
}

# write_file adaptive|off root|user: sets `dropped` and `resent`.
write_file() {
    local launch=("${IN_SERVER[@]}") resent_before
    [[ $2 == root ]] || launch+=("${AS_USER[@]}")
    mkdir -m 777 export
    start_server "${launch[@]}" ./faulty-server stalls "$1" export "state-$2" "$SERVER:2049"
    mount_nfs udp "$SERVER" "$PORT"
    resent_before=$(client_resends)
    local started=$SECONDS
    dd if=original of=nfs/copy bs=1M conv=fsync status=none
    resent=$(($(client_resends) - resent_before))
    dropped=$(socket_drops)
    say "pacing $1, as $2: $dropped dropped, $resent resent," \
        "$((SECONDS - started)) s, $(grep -o 'wsize=[0-9]*' /proc/mounts)"
    unmount_nfs
    stop_server
    cmp original export/copy
    rm -r export
}

# The server's is the only UDP socket in its namespace.
socket_drops() {
    busybox awk 'NR > 1 { drops += $NF; sockets++ } END { print drops; exit !sockets }' "/proc/$SERVER_PID/net/udp"
}
