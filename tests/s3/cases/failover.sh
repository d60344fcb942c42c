# shellcheck shell=bash
# While the guest copies, the server is killed and replaced by one with an empty state directory, and then the bucket
# stands still for 20 s, which is longer than the lease.
# The copies must be whole, the open files must work, and a snapshot and an ACL must still be there.

# shellcheck source=tests/s3/service.sh
source "$CASES/../service.sh"

PAUSE=20

variants() { echo tcp; }

host() {
    head -c 40M /dev/urandom >random
    start_service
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
    kill -STOP "$SERVICE_PID"
    sleep "$PAUSE"
    kill -CONT "$SERVICE_PID"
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
    setfacl -m d:u:1234:rx nfs/before
    mkdir nfs/.snapshots/early
    exec 5<nfs/.snapshots/early/before/inner/read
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
    check_snapshot
    touch nfs/after/heir
    [[ $(getfacl -cn nfs/after/heir) == *user:1234:r-x* ]] || die "the default ACL was not handed down"
    for ((copy = 1; copy <= copies; copy++)); do
        expect_equal "the checksum of copy $copy" "$(cksum <"nfs/copy-$copy")" "$4"
    done
    say "$copies copies are intact"
    unmount_nfs
    EXPORT=/export/.snapshots/second mount_nfs "$1" "$HOST" "$2"
    expect_equal "a mounted snapshot" "$(<nfs/after/inner/read)" kept
    unmount_nfs
}

check_snapshot() {
    local old=nfs/.snapshots/early/before/inner
    mkdir nfs/.snapshots/second
    echo changed >nfs/after/inner/read
    forget_cached_files
    expect_equal "a snapshot's open file" "$(cat <&5)" kept
    exec 5<&-
    ! touch "$old/new" 2>/dev/null || die "a snapshot took a file"
    [[ $(ls -A nfs) != *.snapshots* ]] || die "the top's listing shows .snapshots"
    cp "$old/read" nfs/after/inner/read
    rmdir nfs/.snapshots/early
    expect_equal "the snapshots that are left" "$(ls nfs/.snapshots)" second
}
