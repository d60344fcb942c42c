# shellcheck shell=bash
# Access control lists work on a mount as on the disk itself. Without them, the client soon stops asking.

variants() { echo tcp; }

host() {
    need_packages rsync
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1"
}

guest() {
    mount_disk ext4
    mkdir disk/direct
    local expected
    expected=$(work_in disk/direct)

    start_server "$PACENFS" serve disk/export --state-dir state --no-root-squash
    mount_nfs "$1" 127.0.0.1 "$PORT"
    expect_equal "the lists on the mount" "$(work_in nfs)" "$expected"
    expect_equal "the lists under the mount" "$(lists_in disk/export)" "$expected"
    unmount_nfs
    stop_server

    start_server "$PACENFS" serve disk/export --state-dir state --no-root-squash --no-acl
    mount_nfs "$1" 127.0.0.1 "$PORT"
    (umask 027 && touch nfs/masked)
    expect_equal "a new file's mode without lists" "$(stat -c %a nfs/masked)" 640
    ! setfacl -m u:1003:r nfs/masked 2>/dev/null || die "a list was set in spite of --no-acl"
    unmount_nfs
    stop_server
    say "setfacl, default lists, cp -a and rsync -aA gave the same lists as on the disk"
}

as() { setpriv --reuid "$1" --regid "$1" --groups "$2" bash -ec "$3"; }

work_in() (
    cd "$1" || exit
    install -d -g 500 -m 2775 team
    setfacl -m g:600:rwx -m d:g::rwx,d:g:600:rwx team
    as 1001 500 'umask 022; echo one >team/notes; mkdir team/drafts; mkfifo team/pipe; (set -C; : >team/new)'
    # Outside the folder's group, and so apt to lose its set-group-id bit.
    as 1002 600 'echo two >>team/notes; mkdir team/guest'
    as 1001 500 'setfacl -m u:1003:r,g::- team/notes; chmod g-w team/new; setfacl -k team/drafts; setfacl -b team/pipe'
    cp -a team copy
    rsync -aA team/ synced
    lists_in .
)

lists_in() (
    cd "$1" || exit
    find team copy synced | sort | xargs getfacl --numeric
)
