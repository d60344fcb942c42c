# shellcheck shell=bash
# While the name server or the user database is down, a call that depends on it waits. It gets the right rule and
# groups once the service is back. The guest has an /etc of its own, and its name server is a closed port on loopback.

variants() { echo tcp; }

host() { in_guest guest "$1"; }

guest() {
    TRANSPORT=$1
    busybox mount -t tmpfs tmpfs /etc
    printf '%s\n' 'passwd: files' 'group: files' 'netgroup: files' 'hosts: files dns' >/etc/nsswitch.conf
    echo 'nameserver 127.0.0.1' >/etc/resolv.conf
    printf '%s\n' 'root:x:0:0::/:' 'ann:x:1000:1000::/:' 'bob:x:1001:1001::/:' >/etc/passwd
    printf '%s\n' 'root:x:0:' 'staff:x:2000:ann,bob' >/etc/group
    mkdir -m 777 export other
    a_host_waits_for_its_rule '*.lab'
    a_host_waits_for_its_rule box.lab
    a_host_waits_for_its_rule 'alia?'
    echo 'lab (other,,) (box,,)' >/etc/netgroup
    a_host_waits_for_its_rule @lab
    a_denial_outlasts_an_outage
    a_user_waits_for_its_groups 1000 passwd
    a_user_waits_for_its_groups 1001 group
}

# serve_file LINE...
serve_file() {
    printf '%s\n' "$@" >config
    : >server.log
    start_server "$PACENFS" serve --config config --state-dir state --listen 127.0.0.1:0
}

# is_still_waiting PID
is_still_waiting() {
    wait_until grep -q 'cannot look up' server.log
    sleep 1
    [[ -d /proc/$1 ]] || die "the call was answered during the outage"
    [[ $("$PACENFS" status --state-dir state --json) == *'"name_service"'* ]] || die "status does not tell of the outage"
}

a_host_waits_for_its_rule() {
    : >/etc/hosts
    serve_file "$WORK/export $1(ro) @empty(rw) *(rw)" "$WORK/other 127.0.0.1(rw)"
    EXPORT=$WORK/other mount_nfs "$TRANSPORT" 127.0.0.1 "$PORT"
    touch nfs/file
    unmount_nfs

    EXPORT=$WORK/export mount_nfs "$TRANSPORT" 127.0.0.1 "$PORT" &
    local mounting=$!
    is_still_waiting "$mounting"
    echo '127.0.0.1 box.lab alias' >/etc/hosts
    wait "$mounting"
    ! touch nfs/file 2>/dev/null || die "$1 got the rule for anyone"
    unmount_nfs
    stop_server
    say "$1 waited for its rule, and held up no other export"
}

a_denial_outlasts_an_outage() {
    local open=('[[export]]' 'path = "export"' 'mount_as = "/export"' 'allow = "127.0.0.0/8"') mounting
    : >/etc/hosts
    serve_file "${open[@]}" 'deny = "box.lab"'
    mount_nfs "$TRANSPORT" 127.0.0.1 "$PORT" 2>/dev/null &
    mounting=$!
    is_still_waiting "$mounting"
    echo '127.0.0.1 box.lab' >/etc/hosts
    ! wait "$mounting" || die "a host that is denied by name mounted"
    stop_server

    echo 'banned ' >>/etc/netgroup
    serve_file "${open[@]}" 'deny = "@banned"'
    mount_nfs "$TRANSPORT" 127.0.0.1 "$PORT"
    unmount_nfs
    stop_server
    serve_file "${open[@]}" 'deny = "@lab"'
    ! mount_nfs "$TRANSPORT" 127.0.0.1 "$PORT" 2>/dev/null || die "a host in a denied netgroup mounted"
    stop_server
    say "denials held by name and by netgroup, and an empty netgroup denied no one"
}

# a_user_waits_for_its_groups UID DATABASE
a_user_waits_for_its_groups() {
    install -d -m 770 -g 2000 export/staff
    serve_file '[[export]]' 'path = "export"' 'mount_as = "/export"' 'look_up_groups = true'
    mount_nfs "$TRANSPORT" 127.0.0.1 "$PORT"
    mv "/etc/$2" /etc/away
    setpriv --reuid "$1" --regid "$1" --clear-groups touch "nfs/staff/$1" &
    local touching=$!
    is_still_waiting "$touching"
    mv /etc/away "/etc/$2"
    wait "$touching"
    unmount_nfs
    stop_server
    say "a user waited for /etc/$2"
}
