# shellcheck shell=bash
# A FUSE mount inside the export hangs. The server starts, reloads, lists the directory and finds the files of every
# other file system, without asking anything of that mount unless it has to look for a file system that it has not met.

variants() { echo user root; }

host() {
    in_guest guest "$1"
}

guest() {
    local name
    mkdir -p export/{work/a,disk,bound,well,hung} below/{well,hung} outside late state
    busybox mount -t fusectl fusectl /sys/fs/fuse/connections
    busybox mount -t tmpfs tmpfs export/disk
    busybox mount --bind outside export/bound
    for name in export/{work/a,disk} outside below/{well,hung}; do
        echo "${name##*/}" | tee "$name"/{file,gone} >/dev/null
    done
    bindfs below/well export/well
    bindfs -f -o attr_timeout=0,entry_timeout=0 below/hung export/hung &
    DAEMON=$!
    wait_until test -e export/hung/file
    WAITING=/sys/fs/fuse/connections/$(stat -c %Ld export/hung)/waiting
    printf '%s\n' "[[export]]" "path = '$WORK/export'" "allow = '*'" \
        "[[export]]" "path = '$WORK/late'" "allow = '*'" "mount_point = true" >config
    install "$PACENFS" pacenfs
    SERVER=("$WORK/pacenfs")
    if [[ $1 == user ]]; then
        chown "$USER_ID" state
        SERVER=("${AS_USER[@]}" "$WORK/pacenfs")
    fi
    serve
    EXPORT=$WORK/export mount_nfs tcp 127.0.0.1 2049 noac,lookupcache=none
    exec 3<nfs/work/a/file 4<nfs/work/a/gone 5<nfs/disk/file 6<nfs/disk/gone 7<nfs/bound/file 8<nfs/well/file 9<nfs/hung/file

    kill_server
    kill -STOP "$DAEMON"
    rm export/{work/a,disk}/gone
    mv export/work export/moved
    serve
    leaves_it_alone
    waits_only_for_its_files
    exec 3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
    stop_server
}

serve() {
    start_server "${SERVER[@]}" serve --config config --state-dir state --listen 127.0.0.1:2049 --portmap off \
        3<&- 4<&- 5<&- 6<&- 7<&- 8<&- 9<&-
}

# Reads an open file by its handle and past the client's cache.
read_again() {
    timeout -s KILL 90 dd if="/proc/self/fd/$1" iflag=direct bs=4096 status=none 2>&1 | sed 's/.*Stale.*/stale/' || true
}

leaves_it_alone() {
    expect_equal "held files" "$(for held in 3 4 5 6 7; do read_again "$held"; done | xargs)" "a stale disk stale outside"
    expect_equal "the listing" "$(timeout -s KILL 60 ls nfs | xargs)" "bound disk hung moved well"
    expect_equal "a sibling's file" "$(timeout -s KILL 60 cat nfs/moved/a/file)" a
    kill -HUP "$SERVER_PID"
    wait_until grep -q reloaded server.log
    busybox mount -t tmpfs tmpfs late
    wait_until grep -q "now that it is mounted" server.log
    expect_equal "the requests that wait for the daemon" "$(<"$WAITING")" 0
    say "the server started, searched, listed and reloaded without touching the mount"
}

is_asked() {
    (($(<"$WAITING") > 0))
}

holds_no_file() {
    [[ -z $(find "/proc/$SERVER_PID/fd" -lname "$WORK/export/*/file") ]]
}

waits_only_for_its_files() {
    read_again 9 >answer &
    local reader=$!
    wait_until is_asked
    expect_equal "a file of another FUSE mount" "$(read_again 8)" well
    wait_until holds_no_file
    mv export/moved/a/file export/file
    rm export/{disk,well}/file
    expect_equal "held files, beside a search that hangs" "$(for held in 3 5 8; do read_again "$held"; done | xargs)" "a stale stale"
    kill -CONT "$DAEMON"
    wait "$reader"
    expect_equal "its own file, once it answers" "$(<answer)" hung
    say "a search that hung held up no other"
}
