# shellcheck shell=bash
# A caller can do through the server what it can do on the server's own disk, and no more.

variants() { echo file-systems; }

host() {
    make_disk xfs
    attach_disk disk.raw
    in_guest guest
}

guest() {
    mount_disk xfs
    local kind
    for kind in immutable read-only closed mirrored no-chmod vfat exfat; do
        mkdir -m 777 "disk/$kind" "disk/export/$kind"
    done
    prepare
    serve_disk root
    mount_nfs tcp 127.0.0.1 "$PORT" noac

    check_immutable
    check_read_only_mount
    check_fuse
    for kind in vfat exfat no-chmod; do
        check_creates "$kind"
    done
    unmount_nfs
    stop_server
}

prepare() {
    local folder type
    for folder in export/immutable read-only closed mirrored; do
        echo data | tee "disk/$folder"/{own,other} >/dev/null
        chown "$USER_ID" "disk/$folder/own"
        chmod 666 "disk/$folder"/{own,other}
    done
    busybox mount --bind disk/read-only disk/export/read-only
    busybox mount -o remount,bind,ro,noexec disk/export/read-only
    install -m 711 /dev/null disk/read-only/program

    bindfs --no-allow-other disk/closed disk/export/closed
    bindfs --mirror-only=nobody --perms=go= disk/mirrored disk/export/mirrored
    bindfs --force-user=2000 --perms=a+rwX --chmod-deny disk/no-chmod disk/export/no-chmod
    for type in vfat exfat; do
        truncate -s 32M "$type.raw"
        "mkfs.$type" "$type.raw" >/dev/null
        busybox mount -t "$type" -o loop,uid=2000,gid=2000,umask=0 "$type.raw" "disk/export/$type"
    done
}

# as UID COMMAND: prints the end of the command's complaint, or "ok".
as() {
    local said
    said=$(setpriv --reuid "$1" --regid "$1" --clear-groups bash -c "$2" 2>&1 >/dev/null) && said=ok
    said=${said##*: }
    echo "${said:-no}"
}

check_immutable() {
    local flag uid file
    for flag in i a; do
        chattr "+$flag" disk/export/immutable/{own,other}
        forget_cached_files
        for uid in 0 "$USER_ID"; do
            for file in nfs/immutable/{own,other}; do
                expect_equal "$uid may write $file with +$flag" "$(as "$uid" "test -w $file")" no
            done
        done
        chattr "-$flag" disk/export/immutable/{own,other}
    done
    forget_cached_files
    expect_equal "writing without a flag" "$(as "$USER_ID" 'echo more >>nfs/immutable/other')" ok
    chattr +i disk/export/immutable
    forget_cached_files
    expect_equal "an immutable folder is writable" "$(as 0 'test -w nfs/immutable')" no
    expect_equal "mkdir in it" "$(as "$USER_ID" 'mkdir nfs/immutable/new')" 'Operation not permitted'
    say "immutable and append-only files count"
}

check_read_only_mount() {
    local uid file
    for uid in 0 "$USER_ID"; do
        for file in nfs/read-only/{.,own,other}; do
            expect_equal "$uid may write $file" "$(as "$uid" "test -w $file")" no
        done
        expect_equal "mkdir by $uid" "$(as "$uid" 'mkdir nfs/read-only/new')" 'Read-only file system'
    done
    expect_equal "a program on a noexec mount may run" "$(as "$USER_ID" 'test -x nfs/read-only/program')" ok
    say "a read-only mount counts"
}

# The modes that the server sees would give the opposite answers.
check_fuse() {
    expect_equal "root reads what is closed to others" "$(<nfs/closed/other)" data
    expect_equal "a user reads it" "$(as "$USER_ID" 'cat nfs/closed/other')" 'Permission denied'
    expect_equal "a user lists it" "$(as "$USER_ID" 'ls nfs/closed')" 'Permission denied'
    expect_equal "the mirrored user's use" "$(as 65534 'cd nfs/mirrored && cat other && echo more >>other')" ok
    expect_equal "another user's" "$(as 1001 'cat nfs/mirrored/other')" 'Permission denied'
    say "a FUSE file system decides for each caller"
}

# Each new file belongs to user 2000, and takes no chmod from anyone else.
check_creates() {
    local uid age
    for uid in 0 "$USER_ID" 2000; do
        expect_equal "$1: creates by $uid" "$(as "$uid" "set -e; cd nfs/$1; umask 077; mkdir $uid; cd $uid
            echo long >plain; echo x >plain; touch plain touched
            dd if=plain of=exclusive conv=excl status=none; dd if=/dev/null of=empty conv=excl status=none")" ok
        expect_equal "$1: what $uid wrote" "$(cat "disk/export/$1/$uid"/{plain,exclusive})" $'x\nx'
        age=$((EPOCHSECONDS - $(stat -c %Y "disk/export/$1/$uid/empty")))
        ((${age#-} < 600)) || die "$1: an exclusive create left its verifier as the file's time"
    done
    expect_equal "$1: a later chmod" "$(as "$USER_ID" "chmod 600 nfs/$1/$USER_ID/empty")" 'Operation not permitted'
    say "$1: anyone who may write can create"
}
