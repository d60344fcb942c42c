# shellcheck shell=bash
# While the guest copies, the server is killed and replaced by one with an empty state directory, and then the bucket
# stands still for 20 s, which is longer than the lease.
# The copies must be whole, and the open files must work.

# shellcheck source=tests/s3/seaweed.sh
source "$CASES/../seaweed.sh"

PAUSE=20

variants() { echo tcp; }

host() {
    head -c 40M /dev/urandom >random
    start_seaweed
    serve_bucket
    in_guest guest "$1" "$PORT" "$WORK" "$(cksum <random)" &
    local guest=$!
    until grep -qs 'the copies begin' console.log; do
        [[ -d /proc/$guest ]] || die "the guest ended early"
        sleep 0.2
    done

    wait_for_uploads
    kill_server
    serve_bucket
    say "replaced the server"
    wait_for_uploads
    kill -STOP "$WEED_PID"
    sleep "$PAUSE"
    kill -CONT "$WEED_PID"
    say "paused the bucket for $PAUSE s"
    wait_for_uploads
    touch enough
    wait "$guest"
    stop_server
}

wait_for_uploads() {
    wait_until has_objects $(($(data_objects) + 2))
}

has_objects() {
    (($(data_objects) >= $1))
}

# guest TRANSPORT PORT HOST_FOLDER CHECKSUM
guest() {
    local copies=0 copy
    mount_nfs "$1" "$HOST" "$2"
    mkdir -p nfs/before/inner
    echo kept >nfs/before/inner/read
    exec 3<nfs/before/inner/read 4>nfs/before/inner/written
    echo first >&4
    mv nfs/before nfs/after

    cp "$3/random" random
    say "the copies begin"
    until forget_cached_files && [[ -e $3/enough ]]; do
        copies=$((copies + 1))
        cp random "nfs/copy-$copies"
    done

    expect_equal "a file open for reading" "$(cat <&3)" kept
    echo second >&4
    exec 3<&- 4>&-
    forget_cached_files
    expect_equal "a file open for writing" "$(<nfs/after/inner/written)" $'first\nsecond'
    for ((copy = 1; copy <= copies; copy++)); do
        expect_equal "the checksum of copy $copy" "$(cksum <"nfs/copy-$copy")" "$4"
    done
    say "$copies copies are intact"
    unmount_nfs
}
