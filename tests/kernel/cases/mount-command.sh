# shellcheck shell=bash
# `pacenfs mount` with the kernel's client: a clean exit, a busy mount, a kill, and a terminal that hangs up.
# `root` has no mount.nfs. `user` has it, and goes through Debian's sudo.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"

variants() { echo root user; }

host() {
    if [[ $1 == user ]]; then
        need_nfs_utils
        unpack_packages "$WORK/sudo" sudo
    fi
    in_guest guest "$1" "$WORK/sudo"
}

guest() {
    mkdir files mnt state bin
    mkdir /dev/pts && busybox mount -t devpts devpts /dev/pts
    install "$PACENFS" bin/pacenfs
    export PATH=$WORK/bin:$PATH XDG_STATE_HOME=$WORK/state
    RUN=()
    if [[ $1 == user ]]; then
        RUN=("${AS_USER[@]}")
        chown "$USER_ID:$USER_ID" files mnt state
        is_refused "sudo is not installed" env PATH="$(only_mount)" "$WORK/bin/pacenfs" mount files mnt
        use_sudo "$2"
        use_nfs_utils
    fi
    local check
    for check in exits_cleanly serves_a_busy_mount_to_its_end revives_after_a_kill replaces_what_it_cannot_revive \
        ends_with_its_mount ends_with_its_terminal; do
        "$check"
        is_unmounted || die "$check left a mount"
        say "$check"
    done
    [[ $1 == user ]] || serve_ends_with_its_terminal_except_under_nohup
}

only_mount() {
    mkdir only-mount && ln -s "$(command -v mount)" only-mount && echo "$WORK/only-mount"
}

use_sudo() {
    mkdir -p etc/pam.d
    printf '%s required pam_permit.so\n' auth account session >etc/pam.d/sudo
    echo "user:x:$USER_ID:$USER_ID::/:/bin/sh" | cat - /etc/passwd >etc/passwd
    echo "127.0.0.1 localhost $(uname -n)" >etc/hosts
    printf 'Defaults use_pty, !fqdn\nuser ALL=(ALL) NOPASSWD: ALL\n' >sudoers
    touch etc/sudoers
    busybox mount -t overlay -o "ro,lowerdir=$WORK/etc:/etc" overlay /etc
    busybox mount --bind sudoers /etc/sudoers
    busybox mount --bind "$1/usr/libexec" /usr/libexec
    install -m 4755 "$1/usr/bin/sudo" bin
}

is_unmounted() {
    ! grep -q " $WORK/mnt " /proc/mounts
}

has_said() {
    grep -qs "$1" "$WORK/server.out" "$WORK/server.log"
}

has_mounted() {
    has_said "Ctrl-C unmounts" || { [[ -d /proc/$SERVER_PID ]] || die "it ended at its start"; false; }
}

start_mount() {
    : >"$WORK/server.log"
    launch_server "${RUN[@]}" pacenfs mount "$@"
    wait_until has_mounted
}

# is_refused CAUSE COMMAND...
is_refused() {
    if "${RUN[@]}" "${@:2}" &>refusal; then die "it was not refused: ${*:2}"; fi
    grep -q "$1" refusal || die "expected '$1', got: $(<refusal)"
}

exits_cleanly() {
    start_mount files mnt
    "${RUN[@]}" sh -c 'echo through >mnt/file'
    is_refused "it is busy" pacenfs mount --memory mnt
    # By now sudo would ask again.
    [[ ! -e sudoers ]] || { cp sudoers sudoers.before && : >sudoers; }
    stop_server
    [[ ! -e sudoers ]] || cat sudoers.before >sudoers
    expect_equal "the file" "$(<files/file)" through
}

serves_a_busy_mount_to_its_end() {
    start_mount files mnt
    exec 3>mnt/late
    kill -TERM "$SERVER_PID"
    wait_until has_said "is busy, and has been detached"
    echo written >&3
    exec 3>&-
    wait "$SERVER_PID" || die "it exited with status $?"
    expect_equal "what was written after the signal" "$(<files/late)" written
}

revives_after_a_kill() {
    start_mount files mnt
    # In a process of its own, so that the next server does not inherit the file.
    mkfifo go
    sh -c 'exec 3>mnt/open; echo before >&3; : >files/ready; read -r _ <go; echo after >&3' &
    local writer=$!
    wait_until test -e files/ready
    kill_server
    start_mount files mnt
    has_said Revived || die "it said: $(<server.out)"
    echo >go
    wait "$writer"
    stop_server
    expect_equal "the file that was open" "$(<files/open)" $'before\nafter'
}

replaces_what_it_cannot_revive() {
    start_mount --memory mnt
    touch mnt/lost
    kill_server
    start_mount --memory mnt
    has_said "has been replaced" || die "it said: $(<server.out)"
    expect_equal "the new mount's files" "$(ls mnt)" ""
    stop_server
}

ends_with_its_mount() {
    start_mount --memory mnt
    expect_equal "the mode of the top directory" "$(stat -c %a mnt)" 700
    umount mnt
    wait "$SERVER_PID" || die "it exited with status $?"
}

# on_terminal GREETING COMMAND: runs it with a terminal that hangs up when SERVER_PID is killed, and sets LEADER to its id.
on_terminal() {
    rm -f leader server.out server.log
    # The pipe keeps the terminal's input open.
    script -qc "echo \$\$ >leader; exec $2" /dev/null < <(sleep 600) >server.out &
    SERVER_PID=$!
    wait_until has_said "$1"
    LEADER=$(<leader)
}

has_ended() {
    ! grep -qs 'State:.[^Z]' "/proc/$1/status"
}

ends_with_its_terminal() {
    on_terminal "Ctrl-C unmounts" "${RUN[*]} pacenfs mount --memory mnt"
    kill -HUP "$LEADER"
    touch mnt/after-a-reload
    kill_server
    wait_until has_ended "$LEADER"
}

serve_ends_with_its_terminal_except_under_nohup() {
    on_terminal Serving "pacenfs serve --memory"
    kill_server
    wait_until has_ended "$LEADER"
    on_terminal Serving "nohup pacenfs serve --memory >>server.log"
    kill_server
    wait_until has_said "ignored SIGHUP"
    EXPORT=/memory mount_nfs tcp 127.0.0.1 2049
    unmount_nfs
    kill -TERM "$LEADER"
    wait_until has_ended "$LEADER"
    say "serve ends with its terminal, except under nohup"
}
