# shellcheck shell=bash
# Files that the client holds open stay valid when the server restarts and, meanwhile, they are moved on its disk and
# their file system comes back under another device number. The disk and an overlay are mounted inside the export.

variants() { echo ext4 xfs; }

host() {
    make_disk "$1"
    # One image twice, to have it under two device numbers.
    local drive=(-drive "file=disk.raw,format=raw,if=virtio,cache=unsafe,file.locking=off")
    QEMU_EXTRA+=("${drive[@]}" "${drive[@]}")
    in_guest guest "$1"
}

guest() {
    mkdir -p export/{disk,overlay} state lower upper scratch
    echo lower >lower/file
    mount_inside "$1" /dev/vda
    mkdir export/disk/directory
    echo moved >export/disk/directory/moved
    echo removed >export/disk/removed
    start_server "$PACENFS" serve export --state-dir state --no-root-squash
    mount_nfs tcp 127.0.0.1 "$PORT" noac

    exec 3<nfs/disk/directory/moved 4<nfs/disk/removed 5<nfs/overlay/file
    # This copies the file to the upper layer.
    echo upper >>nfs/overlay/file
    kill_server
    busybox umount export/disk export/overlay
    mount_inside "$1" /dev/vdb
    mv export/disk/directory export/disk/elsewhere
    rm export/disk/removed
    echo newcomer >export/disk/removed
    start_server "$PACENFS" serve export --state-dir state --no-root-squash --listen "127.0.0.1:$PORT" 3<&- 4<&- 5<&-
    forget_cached_files

    expect_equal "a moved file" "$(cat <&3)" moved
    expect_equal "a removed file" "$(cat <&4 2>&1 || true)" "cat: -: Stale file handle"
    expect_equal "a file that was copied up" "$(xargs <&5)" "lower upper"
    say "open files outlived a restart, a move and a new device number, and a removed one went stale"
    exec 3<&- 4<&- 5<&-
    cover_open_directory
    stop_server
}

# The client must be told to look the name up again, and not to wait.
cover_open_directory() {
    mkdir export/later
    exec 3<nfs/later
    busybox mount -t tmpfs tmpfs export/later
    touch export/later/on-top
    sleep 1
    local answer
    answer=$(timeout -s KILL 20 stat -L /proc/self/fd/3 2>&1 || true)
    [[ $answer == *Stale* ]] || die "a directory that a mount covers gave '$answer'"
    expect_equal "a later mount" "$(ls nfs/later)" on-top
    exec 3<&-
}

# mount_inside ext4|xfs DEVICE
mount_inside() {
    busybox mount -t "$1" "$2" export/disk
    busybox mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=scratch overlay export/overlay
}
