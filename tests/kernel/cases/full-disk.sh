# shellcheck shell=bash
# A disk fills up under a server that Landlock confines. Writers are told, nothing is lost, and it works again once
# there is room. A server that cannot store its key says so, and so does one that is to widen its
# confinement.

variants() { echo tcp; }

host() {
    truncate -s 16M disk.raw
    mkfs.ext4 -q -m 0 disk.raw
    attach_disk disk.raw
    in_guest guest "$1"
}

guest() {
    mount_disk ext4
    serve_disk root --landlock
    grep -q 'confined by Landlock' "$WORK/server.log"
    mount_nfs "$1" 127.0.0.1 "$PORT"
    head -c 1M /dev/urandom >original
    mkdir nfs/kept
    cp original nfs/file
    mv nfs/file nfs/kept/

    if dd if=/dev/zero of=nfs/filler bs=1M count=20 conv=fsync 2>complaint; then
        die "20 MiB were acknowledged on a disk of 16"
    fi
    grep -q 'No space left' complaint || die "the writer was told: $(<complaint)"
    cannot_make_folders_for_long
    kill_server
    serve_disk root --landlock
    forget_cached_files
    cmp original nfs/kept/file
    say "a full disk fails writers, and what was there is whole after a restart"

    refuses_to_start_without_room_for_a_key
    rm nfs/filler
    sync -f disk
    dd if=original of=nfs/later bs=1M conv=fsync status=none
    cmp original disk/export/later
    say "writes work again once there is room"
    unmount_nfs
    stop_server

    refuses_to_add_an_export
}

refuses_to_add_an_export() {
    mkdir config another
    printf "[[export]]\npath = '%s'\n" "$WORK/disk/export" >config/server.toml
    start_server "$PACENFS" serve --config config/server.toml --state-dir disk/state --landlock
    printf "[[export]]\npath = '%s'\n" "$WORK/another" >>config/server.toml
    kill -HUP "$SERVER_PID"
    wait_until grep -q 'needs a restart' server.log
    stop_server
}

# Each takes a block, and a few may be left.
cannot_make_folders_for_long() {
    local number=0
    while mkdir "nfs/folder-$number" 2>complaint; do
        ((++number < 2000)) || die "a full disk took $number folders"
    done
    grep -q 'No space left' complaint || die "mkdir was told: $(<complaint)"
    [[ ! -e disk/export/folder-$number ]] || die "the folder that was refused is there"
}

refuses_to_start_without_room_for_a_key() {
    mkdir small
    mount -t tmpfs -o size=4k tmpfs small
    head -c 4k /dev/zero >small/filler
    if timeout 60 "$PACENFS" serve disk/export --listen 127.0.0.1:0 --state-dir small 2>complaint; then
        die "a server started without its key"
    fi
    grep -q 'state directory.*No space left' complaint || die "the server said: $(<complaint)"
    expect_equal "keys left behind" "$(find small -name 'handle-key*')" ""
}
