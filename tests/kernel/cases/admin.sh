# shellcheck shell=bash
# An administrator's day, with a server under Landlock in the service's state directory: who removed a file, a log that is
# rotated, a disk that fills, and an export on a FUSE mount that hangs.

variants() { echo tcp; }

host() {
    need_packages jq curl
    in_guest guest
}

guest() {
    busybox mount -t tmpfs tmpfs /var/lib
    mkdir small below hung logs
    busybox mount -t tmpfs -o size=4m tmpfs small
    bindfs -f -o attr_timeout=0,entry_timeout=0 below hung &
    DAEMON=$!
    wait_until mountpoint -q hung
    printf '%s\n' "landlock = true" "audit_log = 'logs/audit'" "metrics = '127.0.0.1:9049'" \
        "[[export]]" "path = 'small'" "mount_as = '/export'" "[[export]]" "path = 'hung'" >config.toml
    mkdir config.toml.d
    XDG_STATE_HOME=/var/lib start_server "$PACENFS" serve --config config.toml --listen 127.0.0.1:2049 --portmap off
    mount_nfs tcp 127.0.0.1 2049
    expect_equal "the mounts" "$(ask clients '.[].mounts[]')" /export

    find_who_removed_a_file
    fill_the_disk
    hang_an_export
    "$PACENFS" kick 127.0.0.1
    echo "still served" >nfs/file
    unmount_nfs
    stop_server
}

# ask COMMAND FILTER
ask() {
    timeout 60 "$PACENFS" "$1" --json | jq --raw-output "$2"
}

# finds KIND: `status` and /health both have this trouble and no other.
finds() {
    [[ $(ask status '.findings[].kind') == "$1" && $(curl --silent http://127.0.0.1:9049/health | cut -d: -f1) == "${1:-ok}" ]]
}

find_who_removed_a_file() {
    "${AS_USER[@]}" sh -c 'mkdir nfs/dir && head -c 100000 /dev/zero >nfs/dir/file'
    mv logs/audit logs/audit.1
    printf '%s\n' "[[export]]" "memory = '1MiB'" "mount_as = '/more'" >config.toml.d/more.toml
    "$PACENFS" reload
    expect_equal "the last export" "$(ask exports '.[-1].path')" /more
    "${AS_USER[@]}" rm nfs/dir/file
    wait_until grep -q REMOVE logs/audit
    expect_equal "who removed it" "$(jq --raw-output 'select(.procedure == "REMOVE") | "\(.client) \(.uid) \(.path)"' logs/audit)" \
        "127.0.0.1 $USER_ID $WORK/small/dir/file"
    expect_equal "the bytes written" "$(jq --slurp 'map(.bytes) | add' logs/audit.1 logs/audit)" 100000
    say "the audit log names who removed a file, also after a rotation"
}

fill_the_disk() {
    finds "" || die "a healthy server has findings"
    ! head -c 8M /dev/zero >nfs/big || die "the disk did not fill"
    finds disk_full || die "a full disk goes unsaid"
    "$PACENFS" top --once | grep "small is full"
    rm nfs/big
    wait_until finds ""
    say "a full disk is told while it lasts"
}

hang_an_export() {
    kill -STOP "$DAEMON"
    finds stuck || die "a hung export goes unsaid"
    expect_equal "the states" "$(ask exports '.[].state' | xargs)" "serving stuck serving"
    curl --fail --silent http://127.0.0.1:9049/ready
    kill -CONT "$DAEMON"
    wait_until finds ""
    say "a hung export is told, and does not hang status"
}
