# shellcheck shell=bash
# Compares the adaptive concurrency limit with fixed ones. `benches/bucket/run limit` and disk.sh use it.

# compare_limits COMMAND...: the command starts a server, and is given more options for it.
compare_limits() {
    local limit options
    for limit in ${LIMITS:-16 64 512 adaptive}; do
        options=(--pacing fixed --min-running "$limit")
        [[ $limit != adaptive ]] || options=()
        "$@" "${options[@]}"
        # Through a pipe, so that it draws no progress on a guest's console.
        "$PACENFS" bench fairness "nfs://127.0.0.1:$PORT/export" --part reads --json 2>&1 >result.json | cat
        jq -r --arg limit "$limit" '.parts[0].runs[0] | .bystanders.light.procedures.READ as $light |
            "limit \($limit): \(.calls_per_second | round) reads/s; a light READ takes \($light.p50_us / 1000 | round) ms" +
            " (median), \($light.mean_us / 1000 | round) ms (mean)"' result.json
        stop_server
    done
}
