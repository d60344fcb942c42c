# shellcheck shell=bash
# Streams under each Kerberos flavor, on pacenfs and on the kernel's own server, in one guest with a real KDC. Both use
# the same ext4 disk, keytab and loopback. It is a case for the guest of tests/kernel:
#
#   CASES=$PWD/benches/kerberos tests/kernel/run streams
#
# ROUNDS (5), MIB (32) and FLAVORS change how often, how much and what.

# shellcheck source=tests/kernel/linux-server.sh
source "$HERE/linux-server.sh"
# shellcheck source=tests/kernel/protection.sh
source "$HERE/protection.sh"

variants() { echo ext4; }

host() {
    need_protection
    need_linux_server
    make_disk ext4
    attach_disk disk.raw
    GUEST_LIMIT=3600 in_guest guest "${ROUNDS:-5}" "${MIB:-32}" "${FLAVORS:-krb5 krb5i krb5p}" | sed -u '/^result /d'
    sed -n 's/^result //p' console.log | jq -sr '
        def median: sort | .[length / 2 | floor];
        def rounded: . * 100 | round / 100;
        group_by(.flavor, .job)[] | (map(.linux / .pacenfs) | sort) as $ratios |
        "\(.[0].flavor) \(.[0].job): pacenfs \(map(.bytes / .pacenfs) | median | rounded) MB/s," +
        " Linux \(map(.bytes / .linux) | median | rounded) MB/s;" +
        " ratio \($ratios | median | rounded), from \($ratios[0] | rounded) to \($ratios[-1] | rounded)"'
}

# guest ROUNDS MIB FLAVORS
guest() {
    local round flavor job server order=(pacenfs linux)
    local -A micros
    start_servers
    head -c "$2M" /dev/urandom >stream
    # The first round only loads programs and modules.
    for ((round = 0; round <= $1; round++)); do
        order=("${order[1]}" "${order[0]}")
        for flavor in $3; do
            for job in write read; do
                for server in "${order[@]}"; do
                    micros[$server]=$(time_job "$server" "$flavor" "$job" $((round ? $2 : 2)))
                done
                ((round == 0)) || echo "result {\"flavor\": \"$flavor\", \"job\": \"$job\", \"bytes\": $(($2 << 20))," \
                    "\"pacenfs\": ${micros[pacenfs]}, \"linux\": ${micros[linux]}}"
            done
            for server in "${order[@]}"; do
                ((round == 0)) || cmp stream "disk/export/$server"
                rm "disk/export/$server"
            done
        done
    done
    stop_server
}

start_servers() {
    use_protection
    # The kernel's server and its helpers stay in the guest's own network.
    echo "127.0.0.1 server.test localhost client.test" >/etc/hosts
    mount_disk ext4
    chmod 777 disk/export
    start_kerberos
    # So that it is not read from the host while it is timed.
    install "$PACENFS" pacenfs
    PACENFS=$WORK/pacenfs
    serve_disk root --listen 127.0.0.1:0 --allow 127.0.0.1 --keytab /etc/krb5.keytab
    modprobe nfsd
    start_linux_server disk/export sec=krb5:krb5i:krb5p
    rpc.svcgssd -f -p "nfs/server.test@$REALM" &>>server.log &
    wait_until takes_tickets "$!"
    mkdir nfs
}

takes_tickets() {
    [[ $(readlink "/proc/$1"/fd/*) == *auth.rpcsec.init* ]]
}

# time_job SERVER FLAVOR write|read MIB: prints the microseconds. On a fresh mount, only the server's cache is warm.
time_job() {
    local started ports=port=$PORT,mountport=$PORT
    [[ $1 == pacenfs ]] || ports=port=$LINUX_NFS_PORT,mountport=$LINUX_MOUNT_PORT
    mount -t nfs -o "vers=3,proto=tcp,mountproto=tcp,nolock,retry=0,sec=$2,$ports" "server.test:$WORK/disk/export" nfs
    touch "nfs/$1"
    sync
    started=${EPOCHREALTIME/./}
    case $3 in
        write) dd if=stream of="nfs/$1" bs=1M count="$4" conv=fsync status=none ;;
        read) dd if="nfs/$1" of=/dev/null bs=1M status=none ;;
    esac
    echo $((${EPOCHREALTIME/./} - started))
    umount --internal-only nfs
}
