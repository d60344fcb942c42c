# shellcheck shell=bash
# What an administrator does with disks. An idle one can be unmounted, FAT and FUSE too, and automounts are triggered.
# The root can be exported with the state directory in it.
# File ids are unique across btrfs subvolumes, and can have 32 bits.
#
# With PACENFS_BEFORE=FILE, a mount of btrfs is made with that earlier release and lives on through the upgrade.

variants() { echo tcp; }

host() {
    gcc -O -Wall -Wextra -Werror -o automounter "$HERE/tools/automounter.c"
    use_stock_kernel
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$WORK/automounter" "${PACENFS_BEFORE:-}"
}

guest() {
    AUTOMOUNTER=$1
    modprobe -a ext4 loop btrfs autofs4 nfsv3 fuse vfat nls_cp437 nls_ascii nls_utf8
    mount_disk ext4
    unmount_when_idle disk
    unmount_when_idle disk/export
    move_while_idle
    trigger_automounts
    hide_the_state
    serve_fat
    swap_disks vfat busybox mount -o loop -t vfat
    swap_disks fuse bindfs
    number_subvolumes "$2"
    shorten_ids
}

# serve DIRECTORY [OPTION...]: and mounts it. With BINARY, that one.
serve() {
    start_server "${BINARY:-$PACENFS}" serve "$1" --state-dir "${STATE:-state}" --no-root-squash "${@:2}"
    EXPORT=$(realpath "$1") mount_nfs tcp 127.0.0.1 "$PORT" noac
}

finish() {
    unmount_nfs
    stop_server
}

# holds_nothing [FOLDER]
holds_nothing() {
    [[ -z $(find "/proc/$SERVER_PID/fd" -lname "$WORK/${1:-disk}" -o -lname "$WORK/${1:-disk}/*" 2>/dev/null) ]]
}

# Reads descriptor 3 from its start, by its handle and past the client's cache.
read_again() {
    dd if=/proc/self/fd/3 iflag=direct bs=4096 status=none 2>&1 | xargs || true
}

# unmount_when_idle DIRECTORY
unmount_when_idle() {
    printf '%s\n' '[[export]]' "path = '$WORK/$1'" "mount_point = '$WORK/disk'" 'squash = "none"' >config.toml
    start_server "$PACENFS" serve --config config.toml --state-dir state
    EXPORT=$WORK/$1 mount_nfs tcp 127.0.0.1 "$PORT" noac
    echo kept >nfs/file
    exec 3<nfs/file
    wait_until holds_nothing
    expect_equal "a file after an idle time" "$(read_again)" kept
    wait_until busybox umount disk 2>/dev/null
    ! reads_again kept || die "a file outlived its disk"
    busybox mount -t ext4 /dev/vda disk
    wait_until reads_again kept
    exec 3<&-
    finish
    say "the disk of the export $1 was unmounted, and its files were there when it came back"
}

reads_again() { [[ $(read_again) == "$1" ]]; }

move_while_idle() {
    serve disk/export
    exec 3<nfs/file
    wait_until holds_nothing
    mv disk/export disk/away
    expect_equal "a file whose export was moved" "$(read_again)" kept
    mv disk/away disk/export
    exec 3<&-
    unmount_nfs
    # The new directory gets the old one's inode number.
    wait_until holds_nothing
    rm -r disk/export
    mkdir disk/export
    echo new >disk/export/file
    EXPORT=$WORK/disk/export mount_nfs tcp 127.0.0.1 "$PORT"
    expect_equal "a file of a directory that was made anew" "$(<nfs/file)" new
    finish
    say "an idle export was followed when it moved, and when it was made anew"
}

trigger_automounts() {
    mkdir -p auto/{direct,homes} disk/homes/{ann,bob}
    echo ann >disk/homes/ann/file
    echo bob >disk/homes/bob/file
    "$AUTOMOUNTER" direct "$WORK/auto/direct" "$WORK/disk/export" &
    "$AUTOMOUNTER" indirect "$WORK/auto/homes" "$WORK/disk/homes" &
    wait_until has_automounters 2
    serve auto
    expect_equal "the files in automounts" "$(cat nfs/direct/file nfs/homes/ann/file | xargs)" "new ann"
    [[ ! -e nfs/homes/nobody ]] || die "a name that the automounter lacks was found"
    local point
    for point in direct homes/ann; do
        exec 3<"nfs/$point/file"
        wait_until busybox umount "auto/$point" 2>/dev/null
        expect_equal "an open file in $point after it expired" "$(read_again)" "$(<"auto/$point/file")"
    done
    exec 3<&-
    umount --internal-only --recursive nfs
    EXPORT=$WORK/auto/homes/bob mount_nfs tcp 127.0.0.1 "$PORT"
    expect_equal "a file in an automount that was mounted by its path" "$(<nfs/file)" bob
    finish
    say "lookups, handles and MNT triggered automounts"
}

has_automounters() { [[ $(grep -c ' autofs ' /proc/mounts) == "$1" ]]; }

hide_the_state() {
    mkdir -p disk/var/state alias
    busybox mount --bind disk/var/state alias
    STATE=disk/var/state serve /
    local place=nfs$WORK
    expect_equal "a file through the root" "$(<"$place/disk/export/file")" new
    expect_equal "what holds the state directory" "$(ls -A "$place/disk/var")" ""
    ! ls "$place/alias" &>/dev/null || die "a bind mount showed the state directory"
    ! mv "$place/disk/var" "$place/disk/away" 2>/dev/null || die "the state directory was moved"
    expect_equal "what is in /proc" "$(ls -A nfs/proc 2>&1)" ""
    umount --internal-only --recursive nfs
    stop_server
    say "the root was served without the state directory"
}

serve_fat() {
    truncate -s 16M fat.img
    mkfs.vfat fat.img >/dev/null
    mkdir fat
    busybox mount -o loop -t vfat fat.img fat
    mkdir fat/{"long name","other name"}
    STATE="fat/long name/state" serve fat
    local name
    for name in "long name." LONGNA~1; do
        [[ -d fat/$name ]] || die "FAT does not know the name $name"
        ! mv "nfs/$name" nfs/away 2>/dev/null || die "the state directory was moved as $name"
    done
    mv nfs/OTHERN~1 nfs/away
    finish
    say "on FAT, no other spelling moved the state directory"
}

# swap_disks KIND COMMAND...: both disks have the same top, and get the same device number.
swap_disks() {
    local disk setting
    mkdir -p slot
    for disk in one two; do
        if [[ $1 == vfat ]]; then mkfs.vfat -C "$1-$disk" 16384 >/dev/null; else mkdir "$1-$disk"; fi
        "${@:2}" "$1-$disk" slot
        echo "$disk" >slot/file
        busybox umount slot
    done
    for setting in 'mount_point = true' ''; do
        printf '%s\n' '[[export]]' "path = '$WORK/slot'" 'squash = "none"' "$setting" >config.toml
        "${@:2}" "$1-one" slot
        start_server "$PACENFS" serve --config config.toml --state-dir state
        EXPORT=$WORK/slot mount_nfs tcp 127.0.0.1 "$PORT" noac
        exec 3<nfs/file
        wait_until holds_nothing slot
        expect_equal "a file on $1 after an idle time" "$(read_again)" one
        replace_disk "${@:2}" "$1-one"
        wait_until shows one
        wait_until reads_again one
        replace_disk "${@:2}" "$1-two"
        ! reads_again two || die "a handle named a file of another disk"
        wait_until shows two
        ! reads_again two || die "a handle came to name a file of another disk"
        exec 3<&-
        finish
        busybox umount slot
    done
    say "an idle $1 disk was unmounted, its files came back with it, and another did not pass for it"
}

# replace_disk COMMAND...: the server does not see the slot empty.
replace_disk() {
    wait_until holds_nothing slot
    kill -STOP "$SERVER_PID"
    wait_until busybox umount slot 2>/dev/null
    "$@" slot 3<&-
    kill -CONT "$SERVER_PID"
}

# shows TEXT: to a new mount.
shows() {
    local text
    mkdir -p other
    mount --internal-only -t nfs "127.0.0.1:$WORK/slot" other 2>/dev/null \
        -o "vers=3,nolock,nosharecache,addr=127.0.0.1,proto=tcp,mountproto=tcp,port=$PORT,mountport=$PORT" || return
    text=$(cat other/file 2>&1 || true)
    umount --internal-only other
    [[ $text == "$1" ]]
}

number_subvolumes() {
    truncate -s 128M image
    mkfs.btrfs -q image >/dev/null
    mkdir btrfs
    busybox mount -o loop -t btrfs image btrfs
    local dir before
    for dir in btrfs/{one,one/inner,two}; do btrfs -q subvolume create "$dir"; done
    for dir in btrfs/{.,one,one/inner,two}; do echo "$dir" >"$dir/file"; done
    btrfs -q subvolume snapshot btrfs/two btrfs/copy

    if [[ $1 ]]; then
        BINARY=$1 serve btrfs
        exec 3<nfs/one/inner/file
        before=$(ls -liR nfs 2>&1 || true)
        stop_server
        start_server "$PACENFS" serve btrfs --state-dir state --no-root-squash --listen "127.0.0.1:$PORT" 3<&-
        expect_equal "a file that was opened before the upgrade" "$(read_again)" btrfs/one/inner
        expect_equal "the listing after the upgrade" "$(ls -liR nfs 2>&1)" "$before"
        touch nfs/{new,one/new} && rm nfs/{new,one/new}
        expect_equal "the open file after changes" "$(read_again)" btrfs/one/inner
        exec 3<&-
        ! dmesg | grep 'fileid changed' || die "the client saw a file's id change"
        umount --internal-only --recursive nfs
        stop_server
        say "a mount of btrfs kept its ids through the upgrade"
    fi

    serve btrfs
    expect_equal "what find saw" "$(cd nfs && find . 2>&1 | sort)" "$(cd btrfs && find . | sort)"
    expect_equal "the different ids" "$(find nfs -printf '%i\n' | sort -u | wc -l)" 10
    du -s nfs >/dev/null
    umount --internal-only --recursive nfs
    stop_server
    say "find and du went through subvolumes, and each file had its own id"
}

shorten_ids() {
    mkdir btrfs/ext4
    busybox mount --bind disk/export btrfs/ext4
    (cd disk/export && seq -f "%0100g" 600 | xargs touch)
    serve btrfs --short-ids
    expect_equal "the different ids of 32 bits" "$(find nfs -printf '%i\n' | sort -u | awk '$1 < 2 ^ 32' | wc -l)" 612
    perl -e 'chdir shift or die; opendir DIR, "."; while ($_ = readdir DIR) { unlink if /^0/ }' nfs/ext4
    expect_equal "what was left when each name was removed as it was read" "$(ls disk/export)" file
    umount --internal-only --recursive nfs
    stop_server
    say "with --short-ids, every file was listed with an id of 32 bits"
}
