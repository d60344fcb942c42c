# shellcheck shell=bash
# `quota` shows a user the same figures on a mount as on the server's disk, and no one else's.

variants() { echo ext4 xfs; }

host() {
    need_packages quota
    make_disk "$1"
    [[ $1 == xfs ]] || tune2fs -Q usrquota,grpquota disk.raw >/dev/null
    attach_disk disk.raw
    in_guest guest "$1"
}

guest() {
    mkdir disk
    busybox mount -t "$1" -o usrquota,grpquota /dev/vda disk
    check_figures
}

check_figures() {
    use_own_etc
    install -d -m 777 disk/export
    setquota -u "$USER_ID" 100 5000 10 20 "$WORK/disk"
    setquota -g "$USER_ID" 0 $((5 << 30)) 0 30 "$WORK/disk"
    # Without this capability, as under the systemd unit, the kernel tells a thread only its own quotas.
    start_server setpriv --bounding-set -sys_admin "$PACENFS" serve disk/export --state-dir state --portmap built-in \
        --allow 127.0.0.1
    mount_nfs tcp 127.0.0.1 2049
    "${AS_USER[@]}" dd if=/dev/zero of=nfs/file bs=4k count=50 conv=fsync status=none

    expect_equal "the user's figures" "$(figures -u nfs)" "200* 100 5000 7days 1 10 20"
    expect_equal "the user's figures on the disk" "$(figures -u disk)" "$(figures -u nfs)"
    expect_equal "the group's figures" "$(figures -g nfs)" "200 0 $((5 << 30)) 1 0 30"
    expect_equal "the group's figures on the disk" "$(figures -g disk)" "$(figures -g nfs)"
    [[ $(quota -u "$USER_ID" -f "$WORK/nfs" 2>&1) != *5000* ]] || die "a squashed root was told a user's quota"
    unmount_nfs
    stop_server
    say "quota showed the same figures on the mount as on the disk"
}

use_own_etc() {
    cp /etc/netconfig .
    busybox mount -t tmpfs tmpfs /etc
    cp netconfig /etc
    ln -s /proc/self/mounts /etc/mtab
    printf '%s\n' 'tcp 6' 'udp 17' >/etc/protocols
    printf '%s\n' 'sunrpc 111/tcp' 'sunrpc 111/udp' >/etc/services
    echo "ann:x:$USER_ID:$USER_ID::/:" >/etc/passwd
    echo "ann:x:$USER_ID:" >/etc/group
}

# figures -u|-g FOLDER: `quota` fails for a user who is over a limit. The days left are rounded up here.
figures() {
    { setpriv --reuid "$USER_ID" --regid "$USER_ID" --init-groups quota --no-wrap "$1" -f "$WORK/$2" || true; } |
        tail -n 1 | sed 's/^ *[^ ]*//; s/6days/7days/' | xargs
}
