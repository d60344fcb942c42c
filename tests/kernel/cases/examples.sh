# shellcheck shell=bash
# The examples that stand for the library's three jobs: an archive that mounts itself, a store that uploads whole files
# and is killed, and 200 sandboxes of which one hangs. EMBEDDERS=DIR takes the programs from that folder.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"

variants() { echo all; }

host() {
    local top=$HERE/../.. programs
    programs=${EMBEDDERS:-${CARGO_TARGET_DIR:-$top/target}/debug/examples}
    [[ ${EMBEDDERS:-} ]] || env -C "$top" cargo build --locked --examples
    (($(wc -l <"$top/crates/server/examples/archive.rs") < 100)) || die "the archive takes 100 lines or more"
    install --strip "$programs"/{archive,uploading,sandboxes} "$WORK"
    need_nfs_utils
    in_guest guest "$WORK"
}

guest() {
    PATH=$1:$PATH
    mkdir mnt
    mounts_an_archive
    uploads_whole_files
    gives_sandboxes_volumes
}

has_printed() {
    grep -qxF "$1" "$WORK/server.out"
}

interrupt() {
    kill -INT "$SERVER_PID"
    wait "$SERVER_PID" || die "it exited with status $?"
    SERVER_PID=
    ! grep " $WORK/mnt " /proc/mounts || die "it left its mount"
}

mounts_an_archive() {
    mkdir -p tree/{a/b,many}
    head -c 300000 /dev/urandom >tree/a/b/data
    touch tree/many/{1..300} tree/a.txt
    ln tree/a/b/data tree/same
    ln -s a/b/data tree/link
    tar -cf tree.tar -C tree .
    start_server archive tree.tar mnt
    diff -r --no-dereference tree mnt
    if touch mnt/new 2>/dev/null; then die "an archive was changed"; fi
    interrupt
    say "an archive mounts itself"
}

uploads_whole_files() {
    start_server uploading service mnt
    mkdir mnt/dir
    cp tree/same mnt/dir/draft
    wait_until has_printed 'uploaded "dir/draft": 300000 bytes'
    echo more | tee -a tree/same >>mnt/dir/draft
    mv mnt/dir mnt/moved

    # One file is closed and not yet uploaded. Another is open, with data that only the client has.
    mkfifo go
    sh -c 'exec 3>mnt/moved/open; echo before >&3; echo closed >mnt/closed; : >ready; read -r _ <go; echo after >&3' &
    local writer=$!
    wait_until test -e ready
    kill_server
    start_server uploading service mnt
    grep -q ^revived server.out || die "it said: $(<server.out)"
    echo >go
    wait "$writer"
    expect_equal "the listing" "$(echo mnt/* mnt/moved/*)" "mnt/closed mnt/moved mnt/moved/draft mnt/moved/open"
    interrupt
    cmp tree/same service/remote/moved/draft
    expect_equal "the uploads" "$(cat service/remote/{closed,moved/open})" $'closed\nbefore\nafter'
    expect_equal "what is still staged" "$(find service/staged -type f)" ""
    say "an uploading store loses nothing in a kill"
}

gives_sandboxes_volumes() {
    mkfifo ended
    start_server sh -c 'exec sandboxes <>ended'
    local options name names=(hung {1..199})
    read -r _ _ _ _ options _ <server.out
    mkdir "${names[@]/#/mnt/}"
    for name in "${names[@]}"; do
        busybox mount -t nfs -o "$options,noresvport" "127.0.0.1:/$name" "mnt/$name"
    done
    say "200 sandboxes have mounted"
    cat mnt/hung/file &
    local hung=$!
    for name in "${names[@]:1}"; do echo "$name" >"mnt/$name/own"; done
    wait_until has_printed '200 volumes, 199 written to, stuck: ["hung"]'

    if head -c 2M /dev/zero 2>/dev/null >mnt/7/large && sync mnt/7/large 2>/dev/null; then die "a volume has no ceiling"; fi
    head -c 500K /dev/zero >mnt/8/large
    forget_cached_files
    expect_equal "each volume's own file" "$(cat mnt/{1..199}/own)" "$(seq 199)"

    # Only umount.nfs tells the server.
    use_nfs_utils
    umount mnt/7
    wait_until has_printed 'unmounting "7"'
    echo 7 >ended
    wait_until has_printed '199 volumes, 198 written to, stuck: ["hung"]'
    kill -KILL "$hung"
    interrupt
    say "200 sandboxes have their own volumes, and one hangs alone"
}
