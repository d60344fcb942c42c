# shellcheck shell=bash
# Handles where the file system's own numbers do not last, or are used again unnoticed. A handle never names another
# file, and those that a client holds open outlive dropped caches, a crash of the server and a remount of the disk.
#
# With PACENFS_BEFORE=FILE, the mount is made with that earlier release and lives on through the upgrade.

variants() { echo fat fuse others; }

host() {
    case $1 in
    fat) in_guest guest "${PACENFS_BEFORE:-}" vfat exfat ;;
    fuse) in_guest guest "${PACENFS_BEFORE:-}" bindfs ;;
    others) in_guest guest "${PACENFS_BEFORE:-}" overlay btrfs ;;
    esac
}

guest() {
    local kind
    for kind in "${@:2}"; do
        rm -rf image state
        mkdir -p export state
        "make_$kind"
        "mount_$kind"
        if [[ $1 ]]; then upgrade_from "$1"; else serve "$PACENFS" && mount_nfs tcp 127.0.0.1 "$PORT" noac; fi
        hold_files "$kind"
        [[ $kind != bindfs ]] || link_files
        [[ $kind != overlay ]] || list_while_removing
        unmount_nfs
        stop_server
        busybox umount export
        say "$kind: handles of live files lasted, and those of removed ones stayed stale"
    done
}

# make_image MEBIBYTES COMMAND...
make_image() {
    truncate -s "$1M" image
    "${@:2}" image >/dev/null
}

make_vfat() { make_image 16 mkfs.vfat; }
make_exfat() { make_image 16 mkfs.exfat; }
make_btrfs() { make_image 128 mkfs.btrfs -q; }

# On ext4, a new file gets a removed one's number at once.
make_bindfs() {
    make_image 16 mkfs.ext4 -q -I 256
    mkdir -p below
    busybox mount -o loop -t ext4 image below
    mkdir below/{source,upper,work}
}

make_overlay() { make_bindfs && mkdir lower; }

mount_vfat() { busybox mount -o loop -t vfat image export; }
mount_exfat() { busybox mount -o loop -t exfat image export; }
mount_bindfs() { bindfs below/source export; }
mount_overlay() { busybox mount -t overlay -o lowerdir=lower,upperdir=below/upper,workdir=below/work,xino=off overlay export; }

mount_btrfs() {
    # This changes f_fsid, as another kernel may.
    btrfstune -f -m image >/dev/null
    busybox mount -o loop -t btrfs image export
    [[ -d export/d ]] || btrfs -q subvolume create export/d
}

# serve BINARY [OPTION...]
serve() {
    start_server "$1" serve export --state-dir state --no-root-squash "${@:2}" 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
}

upgrade_from() {
    serve "$1"
    mount_nfs tcp 127.0.0.1 "$PORT" noac
    mkdir -p nfs/d
    echo before >nfs/d/before
    exec 3<nfs/d/before
    stop_server
    serve "$PACENFS" --listen "127.0.0.1:$PORT"
    expect_equal "a file that was opened before the upgrade" "$(read_again 3)" before
}

# Reads an open file from its start, by its handle and past the client's cache.
read_again() {
    dd if="/proc/self/fd/$1" iflag=direct bs=4096 status=none 2>&1 | xargs || true
}

expect_held_files() {
    expect_equal "$1: a live file" "$(read_again 3)" "kept more"
    expect_equal "$1: a renamed file" "$(read_again 4)" renamed
    expect_equal "$1: a file that a local program wrote" "$(read_again 5)" "local more"
    [[ $(read_again 6) == *Stale* ]] || die "$1: a file that a client replaced gave '$(read_again 6)'"
    [[ $(read_again 7) == *Stale* ]] || die "$1: a file that a local program replaced gave '$(read_again 7)'"
    stat -L /proc/self/fd/9 >/dev/null || die "$1: a live directory went stale"
    ! stat -L /proc/self/fd/8 &>/dev/null || die "$1: a directory that a local program replaced lives on"
}

holds_no_file() {
    [[ -z $(find "/proc/$SERVER_PID/fd" -lname "$WORK/export/*") ]]
}

hold_files() {
    local name
    mkdir -p nfs/d/folder other
    for name in kept renamed local removed replaced; do
        echo "$name" >"nfs/d/$name"
    done
    exec 3<nfs/d/kept 4<nfs/d/renamed 5<nfs/d/local 6<nfs/d/removed 7<nfs/d/replaced 8<nfs/d/folder 9<nfs/d
    echo more >>nfs/d/kept
    mv nfs/d/renamed nfs/d/elsewhere
    echo more >>export/d/local
    expect_equal "a file that a local program has just written" "$(read_again 5)" "local more"
    # As another client, since this one would only rename a file that it has open.
    mount_other
    rm other/d/removed
    echo newcomer >other/d/removed
    umount --internal-only other
    wait_until holds_no_file
    rm export/d/replaced
    echo newcomer >export/d/replaced
    rmdir export/d/folder
    mkdir export/d/folder
    # The directory and its parent both change unseen.
    touch export/"$1"
    forget_cached_files
    expect_held_files "$1, with caches dropped"

    kill_server
    busybox umount export
    "mount_$1" 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
    # Numbers that are given out in turn now go to other files.
    stat export/d/{replaced,removed,local,elsewhere,kept} >/dev/null
    serve "$PACENFS" --listen "127.0.0.1:$PORT"
    expect_held_files "$1, mounted again"
    exec 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
}

# FUSE caches a status for each name, which does not show at once that there is another.
link_files() {
    echo linked >nfs/first
    exec 3<nfs/first
    ln nfs/first nfs/second
    expect_equal "the links of a file that a client linked" "$(stat -c %h nfs/first)" 2
    echo more >>export/first
    expect_equal "the size by the other name" "$(stat -c %s nfs/second)" 12

    echo unseen >nfs/third
    exec 4<nfs/third
    mount_other
    stat export/third other/third >/dev/null
    ln export/third export/fourth
    rm other/third other/first
    umount --internal-only other
    expect_equal "a file whose first name is gone" "$(read_again 3)" "linked more"
    expect_equal "a file that a local program linked" "$(read_again 4)" unseen
    exec 3<&- 4<&-
}

mount_other() {
    mount --internal-only -t nfs 127.0.0.1:/export other \
        -o "vers=3,nolock,nosharecache,rsize=4096,addr=127.0.0.1,proto=tcp,mountproto=tcp,port=$PORT,mountport=$PORT"
}

# The names fill more than one getdents, so the later pages are fetched after the first names have been removed.
list_while_removing() {
    mkdir export/many
    busybox mount -t tmpfs tmpfs export/many
    (cd export/many && seq -f "%0250g" 150 | xargs touch)
    mount_other
    perl -e 'opendir my $d, "other/many"; unlink "other/many/$_" while $_ = readdir $d'
    umount --internal-only other
    expect_equal "names that a listing skipped" "$(find export/many -type f | wc -l)" 0
    wait_until busybox umount export/many 2>/dev/null
}
