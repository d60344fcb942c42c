# shellcheck shell=bash
# A file system is mounted over an export, and taken away again. Each new mount gets what the path then leads to.

variants() { echo tcp; }

host() { in_guest guest "$1"; }

guest() {
    mkdir export
    touch export/underneath
    start_server "$PACENFS" serve export --state-dir state --no-root-squash
    busybox mount -t tmpfs tmpfs export
    touch export/above
    a_new_mount_lists "$1" above
    busybox umount -l export
    a_new_mount_lists "$1" underneath
    stop_server
    say "new mounts followed a file system that was mounted over the export, and its removal"
}

# a_new_mount_lists TRANSPORT NAME
a_new_mount_lists() {
    mount_nfs "$1" 127.0.0.1 "$PORT"
    expect_equal "the export's files" "$(ls nfs)" "$2"
    unmount_nfs
}
