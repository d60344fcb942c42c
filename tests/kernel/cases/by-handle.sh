# shellcheck shell=bash
# Root's server finds held files by the kernel's handles after a restart with empty caches. It searches only for a file
# whose name the kernel has forgotten, and not even then if the export shows the whole file system.
# A search reads the top directory, which moves its access time.

variants() { echo ext4 xfs btrfs tmpfs; }

host() {
    [[ $1 == tmpfs ]] || { truncate -s 512M disk.raw && "mkfs.$1" -q disk.raw >/dev/null && attach_disk disk.raw; }
    in_guest guest "$1"
}

guest() {
    mkdir -p outer/disk state
    busybox mount -t "$1" -o strictatime /dev/vda outer/disk
    # tmpfs never forgets a name.
    local forgets=yes
    [[ $1 != tmpfs ]] || forgets=no

    restart_with outer/disk outer/disk
    expect_held "a whole file system" outer/disk no
    restart_with outer outer/disk
    expect_held "a file system inside the export" outer/disk no
    mkdir outer/disk/part
    restart_with outer/disk/part outer/disk/part
    expect_held "part of a file system" outer/disk/part "$forgets"

    restart_with outer/disk/part outer/disk/part mv outer/disk/part/moved outer/disk/outside
    expect_equal "what has moved out" "$(read_again 3) $(stat -L /proc/self/fd/5 2>&1 | grep -o Stale || true)" "stale Stale"
    finish
    if [[ $1 == ext4 ]]; then
        OPTIONS=(--landlock)
        restart_with outer/disk outer/disk
        expect_equal "a file under Landlock" "$(read_again 3)" kept
        finish
    fi
    say "$1: handles needed a search only where the kernel could not prove a file to be inside"
}

OPTIONS=()

serve() {
    start_server "$PACENFS" serve "$1" --state-dir state --no-root-squash --listen 127.0.0.1:2049 --portmap off \
        "${OPTIONS[@]}" 3<&- 4<&- 5<&-
}

# restart_with EXPORT FOLDER [COMMAND...]: holds files in the folder, and changes them while no server runs.
restart_with() {
    local mounted=nfs${2#"$1"}
    rm -rf "$2/moved"
    mkdir -p "$2/a/b"
    echo kept | tee "$2"/a/b/{kept,gone} >/dev/null
    serve "$1"
    EXPORT=$WORK/$1 mount_nfs tcp 127.0.0.1 2049 noac
    exec 3<"$mounted/a/b/kept" 4<"$mounted/a/b/gone" 5<"$mounted/a/b"
    kill_server
    rm "$2/a/b/gone"
    mv "$2/a" "$2/moved"
    "${@:3}"
    touch -a -d @0 "$2"
    forget_cached_files
    serve "$1"
}

# Reads an open file by its handle and past the client's cache.
read_again() {
    dd if="/proc/self/fd/$1" iflag=direct bs=4096 status=none 2>&1 | sed 's/.*Stale.*/stale/' || true
}

has_searched() {
    if (($(stat -c %X "$1") > 0)); then echo yes; else echo no; fi
}

# expect_held WHAT FOLDER SEARCHES_FOR_A_FILE
expect_held() {
    expect_equal "$1: a directory and a removed file" "$(stat -Lc %F /proc/self/fd/5) $(read_again 4)" "directory stale"
    expect_equal "$1: a search for those" "$(has_searched "$2")" no
    expect_equal "$1: a file" "$(read_again 3)" kept
    echo more >>/proc/self/fd/3
    expect_equal "$1: a search for that" "$(has_searched "$2")" "$3"
    expect_equal "$1: what was written" "$(xargs <"$2/moved/b/kept")" "kept more"
    finish
}

finish() {
    exec 3<&- 4<&- 5<&-
    unmount_nfs
    stop_server
}
