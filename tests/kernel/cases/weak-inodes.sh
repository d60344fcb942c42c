# shellcheck shell=bash
# A file system whose inode numbers do not last gets a warning at the start, and others get none. On one without
# generations, a new directory does not get the number of one that was just removed.

variants() { echo overlay; }

host() {
    make_disk ext4
    attach_disk disk.raw
    in_guest guest
}

guest() {
    mount_disk ext4
    mkdir -p disk/lower/{merged,below} disk/{upper,work} {one,two}/{upper,work} same apart xino
    busybox mount -t overlay -o lowerdir=disk/lower,upperdir=disk/upper,workdir=disk/work overlay same
    busybox mount -t overlay -o lowerdir=disk/lower,upperdir=one/upper,workdir=one/work,xino=off overlay apart
    busybox mount -t overlay -o lowerdir=disk/lower,upperdir=two/upper,workdir=two/work,xino=on overlay xino
    mkdir {same,apart,xino}/{merged/child,above}

    local folder
    for folder in disk/export one {same,xino}/{.,merged,below,above}; do
        expect_equal "warnings about $folder" "$(warnings "$folder")" 0
    done
    for folder in apart/{.,merged,below,above}; do
        expect_equal "warnings about $folder" "$(warnings "$folder")" 1
    done

    local before
    before=$(stat -c %i apart/merged)
    forget_cached_files
    [[ $(stat -c %i apart/merged) != "$before" ]] || die "the overlay's inode numbers last after all"
    say "only the overlay whose inode numbers change was warned of"

    start_server "$PACENFS" serve same/above --state-dir state --no-root-squash
    grep -q 'no generation numbers' server.log || die "this kernel's overlay has generations"
    EXPORT=/above mount_nfs tcp 127.0.0.1 "$PORT"
    mkdir nfs/first
    before=$(stat -c %i nfs/first)
    rmdir nfs/first
    mkdir nfs/second
    [[ $(stat -c %i nfs/second) != "$before" ]] || die "a new directory got a removed one's number"
    wait_until holds_nothing_removed
    unmount_nfs
    stop_server
}

holds_nothing_removed() {
    [[ -z $(find "/proc/$SERVER_PID/fd" -lname '*(deleted)') ]]
}

warnings() {
    : >server.log
    start_server "$PACENFS" serve "$1" --state-dir state
    stop_server
    grep -c 'WARN.*inode numbers may not last' server.log || true
}
