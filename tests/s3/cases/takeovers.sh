# shellcheck shell=bash
# Two servers replace each other, after SIGKILL and SIGSTOP in turn, while the client copies a tree and holds a lock.
# No call may fail, every copy must be whole, and a process that waits for the lock must get it only at the end.
#
# The servers call the client's port 111, so they run in the guest too, each with its own network. That needs an
# optimised build in $PACENFS. The address that the client mounts follows /health.
#
#   TAKEOVERS=N   how many (20)

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"
# shellcheck source=tests/s3/service.sh
source "$CASES/../service.sh"

ADDRESS=10.1.0.1
METRICS=9049

variants() { echo tcp; }

host() {
    local count=${TAKEOVERS:-20}
    export GUEST_LIMIT=$((300 + 90 * count))
    use_stock_kernel
    need_nfs_utils
    gcc -O -Wall -Wextra -Werror -o locker "$HERE/tools/locker.c"
    mkdir tree
    tar -C tree -xf "$KERNEL/tree.tar" scripts/kconfig
    head -c 1M /dev/urandom >tree/random
    start_service
    in_guest guest "$count" "$WORK" "${AWS_ENDPOINT_URL/127.0.0.1/$HOST}"
}

# guest TAKEOVERS HOST_FOLDER ENDPOINT
guest() {
    ENDPOINT=$3 WRITER=0
    use_nfs_utils
    cp -a "$2/tree" tree
    # The servers reach the host through this machine.
    echo 1 | tee /proc/sys/net/ipv4/{ip_forward,conf/all/proxy_arp} >/dev/null
    boot_machine 0
    boot_machine 1
    serve 0
    wait_until is_writer 0
    move_address 0
    serve 1

    start_rpcbind
    rpc.statd
    # Without a cache in common, the two lockers can meet only on the server.
    mkdir nfs other
    mount -t nfs -o vers=3,timeo=50 "$ADDRESS:/export" nfs
    mount -t nfs -o vers=3,timeo=50,nosharecache "$ADDRESS:/export" other
    touch nfs/locked
    mkfifo orders
    exec 3<>orders
    "$2/locker" nfs/locked <&3 >holder &
    echo fcntl try write 0 0 >&3
    wait_until grep -q '^ok' holder
    "$2/locker" other/locked <<<'fcntl wait write 0 0' >rival &

    : >copied
    copy_until_told &
    local copier=$! round
    for ((round = 1; round <= $1; round++)); do
        wait_until has_copied $(($(wc -l <copied) + 10)) "$copier"
        take_over "$round"
        [[ ! -s rival ]] || die "the other process's wait for the lock ended: $(<rival)"
    done
    touch enough
    wait "$copier" || die "a copy failed"
    check_copies
    echo fcntl try unlock 0 0 >&3
    wait_until test -s rival
    grep -q '^ok' rival || die "the other process did not get the lock: $(<rival)"
    ! dmesg | grep 'reclaim lock' || die "the client lost a lock"
    say "$1 takeovers, and the lock was held throughout"
}

## Machines

# boot_machine N: a network with the address 10.0.2.2N.
boot_machine() {
    unshare --net sleep infinity &
    INIT[$1]=$!
    wait_until grep -qx sleep "/proc/$!/comm"
    ip link add "to$1" type veth peer name eth0 netns "$!"
    ip link set "to$1" up
    ip route add "10.0.2.2$1" dev "to$1"
    on "$1" ip link set lo up
    on "$1" ip address add "10.0.2.2$1/24" dev eth0
    on "$1" ip link set eth0 up
}

on() {
    nsenter --target "${INIT[$1]}" --net "${@:2}"
}

# With a new state directory, or a server that was killed would resume at once.
serve() {
    AWS_ACCESS_KEY_ID=$KEY_ID AWS_SECRET_ACCESS_KEY=$SECRET AWS_EC2_METADATA_DISABLED=true \
        nsenter --target "${INIT[$1]}" --net "$PACENFS" serve "$BUCKET" --s3-endpoint "$ENDPOINT" \
        --state-dir "$(mktemp -d)" --listen 0.0.0.0:2049 --portmap built-in --allow 10.0.2.15 --no-root-squash \
        --lock-grace 20s --metrics "10.0.2.2$1:$METRICS" >/dev/null 2>>server.log &
    PID[$1]=$!
}

move_address() {
    on $((1 - $1)) ip address flush to "$ADDRESS"
    ip route replace "$ADDRESS" via "10.0.2.2$1" dev "to$1" src 10.0.2.15
    on "$1" ip address add "$ADDRESS/32" dev eth0
}

# ask N PATH: prints the whole reply.
ask() {
    {
        printf 'GET /%s HTTP/1.0\r\n\r\n' "$2" >&0
        cat
    } 2>/dev/null <>"/dev/tcp/10.0.2.2$1/$METRICS" || true
}

is_writer() {
    [[ $(ask "$1" health) == *' 200 '* ]] || { sleep 0.2 && false; }
}

stands_by() {
    [[ $(ask "$1" health) == *standby* ]] || { sleep 0.2 && false; }
}

has_the_lock() {
    [[ $(ask "$1" metrics) == *$'\npacenfs_locks 1\n'* ]] || { sleep 0.5 && false; }
}

# In every fourth round the old writer wakes while it still has the address, and calls that it had begun.
take_over() {
    local old=$WRITER signal=STOP began took
    WRITER=$((1 - old))
    wait_until stands_by "$WRITER"
    (($1 % 2 == 0)) || signal=KILL
    began=${EPOCHREALTIME/./}
    kill "-$signal" "${PID[old]}"
    [[ $signal == STOP ]] || wait "${PID[old]}" 2>/dev/null || true
    wait_until is_writer "$WRITER"
    took=$(((${EPOCHREALTIME/./} - began) / 1000))
    if (($1 % 4 == 2)); then
        kill -CONT "${PID[old]}"
        wait_until stands_by "$old"
    fi
    move_address "$WRITER"
    if [[ $signal == KILL ]]; then serve "$old"; else kill -CONT "${PID[old]}"; fi
    wait_until has_the_lock "$WRITER"
    say "$1: SIG$signal, a new writer after $took ms, $(wc -l <copied) files so far"
}

## The client's work

copy_until_told() {
    local copies=0
    until [[ -e enough ]]; do
        copies=$((copies + 1))
        stdbuf -oL cp -av tree "nfs/copy-$copies" >>copied
    done
}

# has_copied FILES COPIER
has_copied() {
    [[ -d /proc/$2 ]] || die "a copy failed"
    (($(wc -l <copied) >= $1)) || { sleep 0.2 && false; }
}

check_copies() {
    local copy
    forget_cached_files
    expect_equal "the number of files" "$(find nfs/copy-* | wc -l)" "$(wc -l <copied)"
    for copy in nfs/copy-*; do diff -r --no-dereference tree "$copy"; done
    say "all $(wc -l <copied) files are whole"
}
