# shellcheck shell=bash
# Clients that know only the server's name find it through port 111: with its own portmapper, and with the system's.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"

variants() { echo built-in rpcbind; }

host() {
    need_nfs_utils
    need_packages libnfs-utils
    in_guest "with_${1/-/_}"
}

ADDRESS=10.0.2.15

prepare() {
    use_nfs_utils
    mkdir export nfs
    echo hello >export/file
    install "$PACENFS" pacenfs
    SERVE=(./pacenfs serve export --state-dir state --no-root-squash)
    EVERYWHERE=(--allow "$ADDRESS" --allow 127.0.0.1 --listen)
}

with_built_in() {
    prepare
    fails_with "port 111 needs root" "${AS_USER[@]}" ./pacenfs serve --memory --portmap built-in
    fails_with "none answers at /run/rpcbind.sock" "${SERVE[@]}" --portmap rpcbind

    # Not 2049, which a client would try unasked, and not loopback, where its lockd and statd register.
    start_server "${SERVE[@]}" --portmap built-in "${EVERYWHERE[@]}" "$ADDRESS:7049"
    expect_equal "the portmapper's own port" "$(ports_of 100000)" 111
    fails_with "unavailable" rpcinfo -a "$ADDRESS.0.111" -T tcp nfs 3
    expect_equal "SET from beyond loopback, and from there" "$(set_through "$ADDRESS") $(set_through 127.0.0.1)" "0 1"
    is_found_at 7049
    expect_equal "the file, through libnfs" "$(nfs-cat "nfs://$ADDRESS/export/file")" hello
    rpcinfo -T tcp 127.0.0.1 status >/dev/null || die "statd did not register"
    [[ $(ports_of 100024) != 7049 ]] || die "this machine was not shown its own statd"
    stop_server

    # nfs-cat does not unmount, and the list of mounts outlives a server.
    rm state/*/mounts
    start_server "${SERVE[@]}" --portmap built-in
    ADDRESS=127.0.0.1 is_found_at 2049
    stop_server

    local without_rpcbind=(unshare --mount sh -c 'busybox mount -t tmpfs tmpfs /usr/sbin && exec "$@"' -)
    start_server "${without_rpcbind[@]}" "${SERVE[@]}"
    ! rpcbind_answers || die "a server on loopback took port 111 unasked"
    stop_server
    start_server "${without_rpcbind[@]}" "${SERVE[@]}" "${EVERYWHERE[@]}" 0.0.0.0:2049
    expect_equal "the ports where no rpcbind is installed" "$(ports_of 100000) $(ports_of 100021)" "111 2049"
    stop_server
    ! grep 'nothing answers on port 111' server.log || die "the server warned of port 111 without cause"
    mkdir -m 777 own
    start_server "${AS_USER[@]}" ./pacenfs serve --memory --state-dir own/state "${EVERYWHERE[@]}" 0.0.0.0:2049
    wait_until grep -q 'nothing answers on port 111' server.log
    stop_server
    start_server with_sockets "${SERVE[@]}" --allow "$ADDRESS"
    expect_equal "the ports on sockets that were handed over" "$(ports_of 100000) $(ports_of 100021)" "111 2049"
    rpcinfo -T udp "$ADDRESS" mountd >/dev/null
    stop_server
    say "port 111 was served unasked where no rpcbind is installed, and on sockets that were handed over"

    start_server "${SERVE[@]}" "${EVERYWHERE[@]}" 0.0.0.0:2049
    grep -q 'installed but does not run' server.log || die "the server did not say that rpcbind is down"
    start_rpcbind
    wait_until is_registered 100021 2049
    stop_server
    say "the server waited for an rpcbind that started late"
}

# with_sockets COMMAND...: as systemd would.
with_sockets() {
    # shellcheck disable=SC2016
    exec perl -MIO::Socket::INET -e '
        $^F = 6;
        my @sockets = map {
            IO::Socket::INET->new(LocalPort => $_, Listen => 8, ReuseAddr => 1) // die,
            IO::Socket::INET->new(LocalPort => $_, Proto => "udp") // die
        } 111, 2049;
        @ENV{qw(LISTEN_FDS LISTEN_PID)} = (4, $$);
        exec @ARGV' "$@" 3<&- 4<&- 5<&- 6<&-
}

with_rpcbind() {
    prepare
    start_rpcbind
    fails_with "if rpcbind has this port" "${SERVE[@]}" --portmap built-in

    start_server "${SERVE[@]}" --listen 127.0.0.1:7049
    expect_equal "what a server on another port registered unasked" "$(ports_of 100003)" ""
    stop_server

    start_server "${SERVE[@]}" "${EVERYWHERE[@]}" 0.0.0.0:2049
    expect_equal "the ports for locks" "$(ports_of 100021) $(ports_of 100024)" "2049 2049"
    is_found_at 2049
    # While this machine had the mounts, its kernel had the lock manager's place.
    wait_until is_registered 100021 2049
    fails_with "NFS is registered by another server, on port 2049" \
        ./pacenfs serve --memory --listen 127.0.0.1:7049 --portmap rpcbind
    fails_with "none answers" \
        unshare --net sh -c 'busybox ip link set lo up && exec ./pacenfs serve --memory --portmap rpcbind'
    expect_equal "the ports after other servers came and went" "$(ports_of 100003) $(ports_of 100005)" "2049 2049"

    kill_server
    expect_equal "what the killed server left" "$(ports_of 100003)" 2049
    start_server "${SERVE[@]}" "${EVERYWHERE[@]}" 0.0.0.0:7049 --portmap rpcbind
    expect_equal "the ports of its successor" "$(ports_of 100003) $(ports_of 100005)" "7049 7049"
    say "a live server kept its registration, and a killed one's was replaced"

    stop_rpcbind
    start_rpcbind
    wait_until is_registered 100005 7049
    stop_server
    expect_equal "what is left at 7049" "$(rpcinfo -p 127.0.0.1 | awk '$4 == 7049')" ""
    say "the server registered with a restarted rpcbind, and unregistered at its exit"

    start_server "${AS_USER[@]}" ./pacenfs serve --memory
    expect_equal "the port of an ordinary user's server" "$(ports_of 100003)" 2049
    grep -q -- '-o vers=3,nolock ' server.out || die "a server on loopback promised locks beside rpcbind"
    stop_server
    expect_equal "what it left" "$(ports_of 100003)" ""
}

# is_found_at PORT
is_found_at() {
    expect_equal "the ports of NFS and MOUNT" "$(ports_of 100003) $(ports_of 100005)" "$1 $1"
    rpcinfo -T udp "$ADDRESS" mountd >/dev/null
    rpcinfo -l "$ADDRESS" 100003 3 | grep "tcp.*$ADDRESS" >/dev/null
    showmount -e "$ADDRESS" | grep '^/export ' >/dev/null

    mount -t nfs "$ADDRESS:/export" nfs
    expect_equal "the file" "$(<nfs/file)" hello
    expect_equal "the mounts" "$(showmount --no-headers -a "$ADDRESS")" "$ADDRESS:/export"
    umount nfs
    expect_equal "the mounts that are left" "$(showmount --no-headers -a "$ADDRESS")" ""

    local options
    options=$(sed -n 's/^  sudo mount -t nfs -o \([^ ]*\) .*/\1/p' server.out)
    expect_equal "the printed options" "$options" vers=3
    mount -t nfs -o "$options" "$ADDRESS:/export" nfs
    umount nfs
    say "rpcinfo, showmount, a mount without options and one with $options found port $1"
}

# set_through ADDRESS: registers program 7 on port 7, and prints whether that succeeded.
set_through() {
    local word socket
    exec {socket}<>"/dev/tcp/$1/111"
    # The record mark, the header without credentials, and the mapping.
    for word in 0x80000038 1 0 2 100000 2 1 0 0 0 0 7 1 6 7; do
        printf '%b' "$(printf '\\x%02x' $((word >> 24)) $((word >> 16 & 255)) $((word >> 8 & 255)) $((word & 255)))"
    done >&"$socket"
    head -c 32 <&"$socket" | tail -c 1 | od -An -tu1 | xargs
}

# ports_of PROGRAM: prints its ports as `rpcinfo -p` lists them, each once. Version 2 is only where rpc.statd
# calls the lock manager back, on a port of its own.
ports_of() {
    rpcinfo -p "$ADDRESS" | awk -v program="$1" '$1 == program && $2 != 2 { print $4 }' | sort -u | xargs
}

# is_registered PROGRAM PORT
is_registered() {
    [[ $(ports_of "$1") == "$2" ]]
}

# fails_with TEXT COMMAND...
fails_with() {
    local output status=0
    output=$(timeout 60 "${@:2}" 2>&1) || status=$?
    [[ $status == 1 && $output == *"$1"* ]] || die "${*:2} ended with $status, and did not say '$1': $output"
}
