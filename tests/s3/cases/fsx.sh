# shellcheck shell=bash
# fsx on a bucket, with a file of more than one chunk.
#
#   SEED=N, OPERATIONS=N

# shellcheck source=tests/s3/service.sh
source "$CASES/../service.sh"

variants() { echo tcp; }

host() {
    local fsx
    fsx=$("$HERE/build-suite" fsx)
    start_service
    serve_bucket --s3-keep-deleted 5s
    in_guest guest "$1" "$PORT" "$fsx" "${SEED:-1}" "${OPERATIONS:-600}"
    stop_server
}

# guest TRANSPORT PORT FSX SEED OPERATIONS
guest() {
    # Advice drops cached pages, so that reads reach the server.
    printf '%s\n' 'flen = 12582912' '[opsize]' 'max = 131072' '[weights]' \
        {read,write,mapread,mapwrite}' = 10' 'truncate = 5' 'posix_fadvise = 20' {close_open,fsync}' = 2' >fsx.toml
    mount_nfs "$1" "$HOST" "$2"
    "$3" -f fsx.toml -S "$4" -N "$5" -P "$WORK" nfs/file >fsx.log 2>&1 || die "seed $4: $(head -n 20 fsx.log)"
    local reads
    reads=$(awk '$1 == "proc3" { print $9 }' /proc/net/rpc/nfs)
    ((reads >= $5 / 10)) || die "only $reads reads got past the client's cache"
    say "$5 operations with seed $4, and $reads READ calls"
    unmount_nfs
}
