# shellcheck shell=bash
# The loads of `pacenfs bench`, with many calls in flight, on the servers of guest.sh.

# shellcheck source=benches/compare/guest.sh
source "$CASES/guest.sh"

# Each is a title, the figure to show, and the arguments of `pacenfs bench`.
LOADS=(
    'GETATTR, LOOKUP, ACCESS (calls/s)|.calls_per_second|--op metadata --depth 32 --files 32'
    'GETATTR, one at a time (µs)|.procedures.GETATTR.p50_us|--op getattr --clients 1 --depth 1'
    '8 KiB random READ (calls/s)|.calls_per_second|--op random-read --file-size 1MiB'
    '1 MiB READ (MB/s)|.bytes_per_second / 1e6|--op read --size 1MiB --depth 4 --file-size 1MiB'
    '8 KiB WRITE (calls/s)|.calls_per_second|--op write --file-size 1MiB'
    '8 KiB stable WRITE (calls/s)|.calls_per_second|--op stable-write --clients 1 --file-size 1MiB'
)

# host ROUNDS
host() {
    measure "$1"
    report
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
    start_servers
    local index round server port mount_port arguments result
    for index in "${!LOADS[@]}"; do
        read -ra arguments <<<"${LOADS[index]##*|}"
        for ((round = 0; round < $1; round++)); do
            for server in $(turns "$round"); do
                read -r port mount_port < <(ports_of "$server")
                result=$("$PACENFS" bench "nfs://127.0.0.1:$port$WORK/disk/export" --mount-port "$mount_port" \
                    --json --duration 500ms "${arguments[@]}" 2>>server.log)
                echo "result $index $server ${result//[$' \n']/}"
            done
        done
    done
}
