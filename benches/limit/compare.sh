# shellcheck shell=bash
# Compares the adaptive concurrency limit with fixed ones. `benches/bucket/run limit` and disk.sh use it.

# compare_limits LOAD COMMAND...: the command starts a server, and is given more options for it. The load prints its result.
compare_limits() {
    local limit options result
    for limit in ${LIMITS:-16 64 512 adaptive}; do
        options=(--pacing fixed --min-running "$limit")
        [[ $limit != adaptive ]] || options=()
        "${@:2}" "${options[@]}"
        result=$("$1")
        echo "limit $limit: $result"
        stop_server
    done
}
