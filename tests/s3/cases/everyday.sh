# shellcheck shell=bash
# The local store's day of work, on a bucket. Each small file waits for several requests in turn, so by default the
# tree and the large folder are cut short.
#
#   FULL=yes   the whole of it, over TCP and UDP

# shellcheck source=tests/kernel/cases/everyday.sh
source "$HERE/cases/everyday.sh"
# shellcheck source=tests/s3/service.sh
source "$CASES/../service.sh"

variants() { if [[ ${FULL:-} ]]; then echo tcp udp; else echo tcp; fi; }

host() {
    local trees=$KERNEL
    if [[ ${FULL:-} ]]; then
        export GUEST_LIMIT=3600
    else
        trees=$WORK ENTRIES=300 LEAST_FILES=50
        tar -xf "$KERNEL/tree.tar" scripts/kconfig
        tar -cf tree.tar scripts
    fi
    head -c 100M /dev/urandom >random
    start_service
    serve_bucket --s3-keep-deleted 5s
    in_guest guest_with_folder "$trees" "$ENTRIES" "$LEAST_FILES" "$1" "$PORT" "$WORK/random" "$(cksum <random)"
    wait_until is_reclaimed
    stop_server
}

guest_with_folder() {
    KERNEL=$1 ENTRIES=$2 LEAST_FILES=$3
    shift 3
    mount_nfs "$1" "$HOST" "$2"
    mkdir nfs/crowded
    (cd nfs/crowded && entry_names | xargs touch)
    unmount_nfs
    guest "$@"
}

is_reclaimed() {
    [[ $(data_objects) == 0 ]] || { sleep 1 && false; }
}
