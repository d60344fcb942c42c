# shellcheck shell=bash
# The client's root copies, unpacks and clones onto a server that an ordinary user runs. These programs give files
# away with chown and write to files that they created read-only, neither of which that user may do.

variants() { echo tcp no-namespaces; }

host() {
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1"
}

guest() {
    mount_disk ext4
    [[ $1 != no-namespaces ]] || echo 0 >/proc/sys/user/max_user_namespaces
    serve_disk user
    mount_nfs tcp 127.0.0.1 "$PORT"
    make_original

    cp -a original nfs/copied
    mkdir nfs/unpacked
    tar -c -C original . | tar -x -C nfs/unpacked
    configure_git
    git init -q --bare repository
    git --git-dir repository --work-tree original add --force .
    git --git-dir repository --work-tree original commit -qm 'Add everything'
    git clone -q repository nfs/cloned

    forget_cached_files
    local copy
    for copy in copied unpacked; do
        diff -r --no-dereference original "nfs/$copy"
        diff <(describe original) <(describe "nfs/$copy")
    done
    diff -r --no-dereference --exclude .git original nfs/cloned
    git -C nfs/cloned fsck --strict --no-progress
    expect_equal "files that the server's user does not own" "$(find disk/export ! -uid "$USER_ID")" ""
    # The record is made by the first change of a mode.
    local records
    records=$(find disk/state -name lent-modes -printf '%s')
    [[ $1 == no-namespaces ]] || expect_equal "the record of lent modes" "$records" ""
    [[ $1 != no-namespaces ]] || expect_equal "bytes in the record of lent modes" "$records" 0
    say "cp -a, tar x and git clone gave true copies"
    unmount_nfs
    stop_server
}

make_original() {
    mkdir original
    tar -xf "$KERNEL/tree.tar" -C original --strip-components 2 --exclude tests scripts/kconfig
    head -c 3M /dev/urandom >original/read-only
    ln original/read-only original/hard-link
    ln -s read-only original/symbolic-link
    chown -Rh 1234:5678 original/lxdialog original/symbolic-link
    chmod -R a-w original/read-only original/lxdialog
}

describe() {
    find "$1" \( -type d -printf '%P %m\n' \) -o -printf '%P %y %m %n %s %Ts\n' | sort
}
