# shellcheck shell=bash
# The server is killed and started again while copies run and files are open. It runs in the guest, on ext4.

KILLS=3

variants() { echo root-tcp root-udp user-tcp user-udp; }

host() {
    make_disk ext4
    attach_disk disk.raw
    mkdir small
    tar -xf "$KERNEL/tree.tar" -C small --transform 's,.*/,,' --wildcards 'arch/mips/kernel/*.c'
    chmod a-w small/[a-m]*
    mkdir large
    head -c 16M /dev/urandom >large/random
    in_guest guest "${1%-*}" "${1#*-}" "$WORK"
}

guest() {
    local account=$1 transport=$2 originals=$3 kill small large
    mount_disk ext4
    serve_disk "$account"
    mount_nfs "$transport" 127.0.0.1 "$PORT"
    open_files

    copy_until_told "$originals" small &
    small=$!
    copy_until_told "$originals" large &
    large=$!
    for ((kill = 1; kill <= KILLS; kill++)); do
        wait_until both_copies_passed $(($(copied small) + 50000)) $(($(copied large) + 2000000))
        kill_server
        serve_disk "$account" 3<&- 4<&- 5<&- 6<&-
    done
    touch stop
    wait "$small"
    wait "$large"

    forget_cached_files
    check_open_files
    compare_copies "$originals"
    unmount_nfs
    stop_server
}

# Handles that the client cannot look up again by their first names.
open_files() {
    mkdir -p nfs/before/inner
    echo kept >nfs/before/inner/read
    echo unlinked >nfs/unlinked
    exec 3<nfs/before/inner/read 4>nfs/before/inner/written 5<nfs/unlinked 6<nfs/before/inner
    echo first >&4
    mv nfs/before nfs/after
    rm nfs/unlinked
}

check_open_files() {
    expect_equal "a file open for reading" "$(cat <&3)" kept
    expect_equal "an open file that was removed" "$(cat <&5)" unlinked
    expect_equal "an open folder" "$(ls /dev/fd/6/)" $'read\nwritten'
    echo second >&4
    exec 3<&- 4>&- 5<&- 6<&-
    expect_equal "a file open for writing" "$(<disk/export/after/inner/written)" $'first\nsecond'
}

# copy_until_told ORIGINALS small|large: copies that folder over and over, so that every kill meets a copy.
copy_until_told() {
    local round=0
    until [[ -e stop ]]; do
        round=$((round + 1))
        mkdir -p "nfs/$2/$round"
        cp -a "$1/$2"/* "nfs/$2/$round/"
    done
}

# Prints how many bytes of the small or the large copies have reached the server.
copied() {
    { du -sb "disk/export/$1" 2>/dev/null || echo 0; } | cut -f 1
}

both_copies_passed() {
    (($(copied small) > $1 && $(copied large) > $2))
}

compare_copies() {
    local kind copy copies=0
    for kind in small large; do
        for copy in "nfs/$kind"/*; do
            diff -r "$1/$kind" "$copy"
            diff <(describe "$1/$kind") <(describe "$copy")
            copies=$((copies + 1))
        done
    done
    say "$copies copies are intact after $KILLS kills"
}

# Without times: when a COMMIT shows a restart, Linux sends the data again only after cp has set them.
describe() {
    find "$1" -type f -printf '%P %m\n' | sort
}
