# shellcheck shell=bash
# Two clients contend for locks. Each has its own network, host name, rpcbind and statd, and calls another address
# of the server. In `same-host`, the client is the server's own machine. In `statd`, the server's machine runs rpcbind
# and rpc.statd, as after a move from the kernel's server.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"

# A waiter that is not called back asks again after 30 s. This only tells the two apart.
WAKE_LIMIT_MS=15000
WAKE_ROUNDS=10
GRACE=30s
TRANSACTIONS=15
METRICS=9049
STATD_PORT=4001

declare -A INIT INPUT OUTPUT LOCKER_PID

variants() { echo tcp udp6 same-host statd; }

host() {
    need_nfs_utils
    need_packages sqlite3
    gcc -O -Wall -Wextra -Werror -o locker "$HERE/tools/locker.c"
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1" "$WORK/locker"
}

guest() {
    TRANSPORT=$1 LOCKER=$2
    use_nfs_utils
    mount_disk ext4
    touch disk/export/file
    [[ $1 != statd ]] || start_system_daemons
    serve
    start_locker local - disk/export/file
    case $1 in
    same-host) same_host ;;
    statd) beside_statd ;;
    *) two_clients ;;
    esac
}

start_system_daemons() {
    TRANSPORT=tcp PORTMAP=auto
    # The clients have no names here.
    echo 'hosts: files' >nsswitch.conf
    busybox mount --bind nsswitch.conf /etc/nsswitch.conf
    start_rpcbind
    rpc.statd --port "$STATD_PORT"
}

beside_statd() {
    boot_client alpha 1
    boot_client beta 2
    start_locker a alpha /mnt/file
    start_locker b beta /mnt/file
    expect ok a fcntl try write 0 10
    wait_until test -e /var/lib/nfs/sm/10.1.1.2
    hear_a_false_notice
    restart_a_client
    stop_server
    expect_equal "the clients that statd still watches" "$(ls /var/lib/nfs/sm)" ""
    ! grep rpcbind server.log || die "the server complained of rpcbind"
}

# statd passes on an SM_NOTIFY from anyone. This one names a client that is cut off.
hear_a_false_notice() {
    ip link set alpha down
    perl -e 'print pack "N10 N/a* N", 1, 0, 2, 100024, 1, 6, 0, 0, 0, 0, "10.1.1.2", 99' >"/dev/udp/127.0.0.1/$STATD_PORT"
    wait_until grep -q 'keeps its locks' server.log
    expect EAGAIN b fcntl try read 0 1
    ip link set alpha up
    say "a client kept its lock when another said that it had restarted"
}

two_clients() {
    boot_client alpha 1
    boot_client beta 2
    start_locker a alpha /mnt/file
    start_locker b beta /mnt/file

    contend_for_ranges
    contend_for_whole_files
    measure_waking fcntl a b
    measure_waking flock b a
    measure_waking fcntl local a
    give_up_waiting
    write_one_database
    restart_the_server
    restart_a_client
}

same_host() {
    mount -t nfs 127.0.0.1:/export /mnt
    start_locker a - /mnt/file
    measure_waking fcntl local a
}

## Machines

serve() {
    serve_disk root --listen '[::]:2049' --portmap "${PORTMAP:-built-in}" --landlock --allow 10.1.0.0/16 --allow fd00::/16 --allow 127.0.0.1 \
        --lock-grace "$GRACE" --metrics "127.0.0.1:$METRICS"
}

# metric_is NAME VALUE
metric_is() {
    [[ $(busybox wget -qO- "http://127.0.0.1:$METRICS/metrics") == *$'\n'"pacenfs_$1 $2"$'\n'* ]]
}

# boot_client NAME N: a machine at 10.1.N.2 and fd00:N::2 with the export on /mnt. Its statd keeps its state in $WORK/NAME.
boot_client() {
    [[ -d $1 ]] || cp -a /var/lib/nfs "$1"
    unshare --net --uts --mount sleep infinity &
    INIT[$1]=$!
    wait_until grep -qx sleep "/proc/$!/comm"
    ip link add "$1" type veth peer name eth0 netns "$!"
    ip address add "10.1.$2.1/24" dev "$1"
    ip address add "fd00:$2::1/64" dev "$1" nodad
    ip link set "$1" up
    on "$1" "$HERE/call" "$CASE" set_up_client "$1" "$2" "$TRANSPORT"
}

set_up_client() {
    busybox hostname "$1"
    ip link set lo up
    ip address add "10.1.$2.2/24" dev eth0
    ip address add "fd00:$2::2/64" dev eth0 nodad
    ip link set eth0 up
    local network=10.1.$2.
    [[ $3 != *6 ]] || network=fd00:$2::
    printf '%s\n' "127.0.0.1 localhost" "${network}1 server" "${network}2 $1" >"$WORK/$1.hosts"
    busybox mount --bind "$WORK/$1.hosts" /etc/hosts
    busybox mount --bind "$WORK/$1" /var/lib/nfs
    # A /run of its own, with the shared folder in it.
    busybox mount -t tmpfs tmpfs /mnt
    mkdir /mnt/work
    busybox mount --bind "$WORK" /mnt/work
    busybox mount --move /mnt /run
    start_rpcbind
    rpc.statd
    mount -t nfs -o "vers=3,proto=$3" server:/export /mnt
}

# on CLIENT COMMAND...: the client `-` is the server's machine.
on() {
    if [[ $1 == - ]]; then "${@:2}"; else nsenter --target "${INIT[$1]}" --net --uts --mount "${@:2}"; fi
}

## Processes that lock

# start_locker NAME CLIENT FILE
start_locker() {
    local input output enter=()
    [[ $2 == - ]] || enter=(nsenter --target "${INIT[$2]}" --net --uts --mount)
    mkfifo "$1.in" "$1.out"
    exec {input}<>"$1.in" {output}<>"$1.out"
    "${enter[@]}" "$LOCKER" "$3" <&"$input" >&"$output" &
    INPUT[$1]=$input OUTPUT[$1]=$output LOCKER_PID[$1]=$!
}

# tell NAME WORD...: see tools/locker.c.
tell() {
    echo "${*:2}" >&"${INPUT[$1]}"
}

# hear NAME EXPECTED: sets BEGAN and ENDED.
hear() {
    local answer
    read -r -t 90 -u "${OUTPUT[$1]}" answer BEGAN ENDED || die "$1 does not answer, in ${FUNCNAME[*]}"
    expect_equal "$1, at line ${BASH_LINENO[*]:0:2}" "$answer" "$2"
}

# expect EXPECTED NAME WORD...
expect() {
    tell "${@:2}"
    hear "$2" "$1"
}

# start_waiting NAME WORD...
start_waiting() {
    tell "$@"
    wait_until metric_is lock_waiters 1
}

## What must hold

contend_for_ranges() {
    expect ok a fcntl try write 0 100
    expect EAGAIN b fcntl try read 99 1
    expect EAGAIN local fcntl try read 99 1
    expect ok b fcntl try write 100 0
    expect ok a fcntl try unlock 40 20
    expect ok a fcntl try read 0 10
    expect write:60+40 b fcntl test read 50 20
    expect write:100+0 a fcntl test read 1000 1
    expect ok b fcntl try write 40 20
    expect ok b fcntl try read 0 10
    expect EAGAIN a fcntl try write 0 10

    start_waiting a fcntl wait write 100 1
    expect EDEADLK b fcntl wait write 60 1
    expect ok b fcntl try unlock 0 0
    hear a ok
    expect ok a fcntl try unlock 0 0
    metric_is locks 0 || die "locks are left"
}

contend_for_whole_files() {
    expect ok a flock try read
    expect ok b flock try read
    expect EAGAIN b flock try write
    expect ok a flock try unlock
    expect ok b flock try write
    expect EAGAIN a flock try read
    expect ok b flock try unlock
}

# measure_waking fcntl|flock HOLDER WAITER: from the start of the unlock to the end of the wait.
measure_waking() {
    local round unlocked times=()
    for ((round = 0; round < WAKE_ROUNDS; round++)); do
        expect ok "$2" "$1" try write 0 0
        start_waiting "$3" "$1" wait write 0 0
        expect ok "$2" "$1" try unlock 0 0
        unlocked=$BEGAN
        hear "$3" ok
        ((ENDED > unlocked)) || die "$3 got the lock while $2 had it"
        times+=($(((ENDED - unlocked) / 1000)))
        ((times[-1] < WAKE_LIMIT_MS)) || die "$3 woke after ${times[-1]} ms"
        expect ok "$3" "$1" try unlock 0 0
    done
    mapfile -t times < <(printf '%s\n' "${times[@]}" | sort -n)
    say "$1, from $2 to $3: woke in ${times[WAKE_ROUNDS / 2]} ms (median of $WAKE_ROUNDS), at most ${times[-1]} ms"
}

give_up_waiting() {
    expect ok a fcntl try write 0 0
    start_locker impatient beta /mnt/file
    start_waiting impatient fcntl wait write 0 0
    kill -TERM "${LOCKER_PID[impatient]}"
    wait_until metric_is lock_waiters 0
    expect ok a fcntl try unlock 0 0
    metric_is locks 0 || die "locks are left"
}

# Each row's number comes from the rows before it, so a transaction that saw stale data shows.
write_one_database() {
    local client writer writers=() round
    sqlite3 disk/export/db 'CREATE TABLE rows (number INTEGER, filler BLOB)'
    for ((round = 0; round < TRANSACTIONS; round++)); do
        echo 'BEGIN IMMEDIATE; INSERT INTO rows SELECT count(*) + 1, randomblob(3000) FROM rows; COMMIT;'
    done >transactions.sql
    for client in alpha beta; do
        on "$client" sqlite3 -bail -cmd '.timeout 300000' /mnt/db <transactions.sql &
        writers+=($!)
    done
    for writer in "${writers[@]}"; do wait "$writer"; done
    local rows=$((2 * TRANSACTIONS)) check='PRAGMA integrity_check; SELECT count(DISTINCT number), max(number) FROM rows'
    expect_equal "the database on a client" "$(on alpha sqlite3 /mnt/db "$check")" $'ok\n'"$rows|$rows"
    expect_equal "the database on the server" "$(sqlite3 disk/export/db "$check")" $'ok\n'"$rows|$rows"
    say "two SQLite writers added all $rows rows"
}

restart_the_server() {
    expect ok a fcntl try write 0 10
    expect ok b fcntl try read 20 10
    kill_server
    serve
    # It would be granted if the server had no grace period, or the other client did not reclaim.
    tell b fcntl try write 0 1
    local started=$SECONDS
    wait_until metric_is locks 2
    say "both clients reclaimed within $((SECONDS - started + 1)) s"
    hear b EAGAIN
    expect read:20+10 a fcntl test write 10 0
    expect EAGAIN local fcntl try write 0 1
}

# The old machine is cut off while it holds its lock, and a new one starts from its disk.
restart_a_client() {
    start_waiting b fcntl wait write 0 10
    ip link delete alpha
    mv alpha alpha.old
    cp -a alpha.old alpha
    boot_client alpha 1
    hear b ok
    start_locker reborn alpha /mnt/file
    expect write:0+10 reborn fcntl test read 0 0
    say "the restarted client's lock has passed to the waiter"
}
