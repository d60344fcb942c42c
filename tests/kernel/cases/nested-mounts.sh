# shellcheck shell=bash
# Mounts and exports inside an export: who is shown them, under which rules, and what becomes of held handles.
# The guest is two clients, since it calls from the address that it calls.

variants() { echo exports-file toml; }

host() {
    in_guest guest "$1"
}

NEAR=127.0.0.1
FAR=10.0.2.15
RW=rw,no_root_squash

guest() {
    local name
    TOP=$WORK/top
    mkdir -p top/{disk,late,bound,alias,inner,self,plain} outside state
    for name in disk late bound alias inner; do touch "top/$name/underneath"; done
    echo underneath >top/bound-file
    for name in disk inner; do
        busybox mount -t tmpfs tmpfs "top/$name"
        echo "$name" >"top/$name/file"
    done
    echo outside | tee outside/file >outside/single
    echo plain >top/plain/file
    echo self >top/self/file
    busybox mount --bind outside top/bound
    busybox mount --bind outside/single top/bound-file
    busybox mount --bind top/plain top/alias
    busybox mount --bind top/self top/self

    if [[ $1 == exports-file ]]; then
        hides_without_crossmnt
        decides_for_each_client
        follows_inner_exports
        stands_in_without_root
    else
        shows_unless_told_not_to
        keeps_inner_rules
        takes_no_self_bind_for_a_disk
    fi
    stop_server
}

# serve LINE...: starts a server with this configuration, or reloads the one that runs.
serve() {
    printf '%s\n' "$@" >config
    if [[ -z ${SERVER_PID:-} ]]; then
        start_server "${SERVER[@]:-$PACENFS}" serve --config config --state-dir state --listen 0.0.0.0:2049 --portmap off
    else
        : >server.log
        kill -HUP "$SERVER_PID"
        wait_until grep -q reload server.log
    fi
}

# attach ADDRESS PATH FOLDER: with no caches, so that each step asks the server.
attach() {
    mkdir -p "$3"
    mount --internal-only -t nfs "$1:$2" "$3" \
        -o "vers=3,nolock,addr=$1,proto=tcp,mountproto=tcp,port=2049,mountport=2049,noac,lookupcache=none,nosharecache"
}

detach() {
    busybox umount -l "$@"
}

# fails WHAT COMMAND...
fails() {
    if "${@:2}" &>/dev/null; then die "$1"; fi
}

# lists FOLDER NAMES
lists() {
    expect_equal "the names in $1" "$(cd "$1" && shopt -s nullglob && echo *)" "$2"
}

# reread DESCRIPTOR: opens the file again by its handle alone.
reread() {
    cat "/proc/self/fd/$1"
}

hides_without_crossmnt() {
    local name
    serve "$TOP $NEAR($RW)"
    attach "$NEAR" "$TOP" near
    exec 3<near/late
    busybox mount -t tmpfs tmpfs top/late
    touch top/late/file
    for name in disk late bound alias; do
        lists "near/$name" underneath
        fails "the hidden $name was mounted" attach "$NEAR" "$TOP/$name" other
    done
    lists /proc/self/fd/3 underneath
    exec 3<&-
    expect_equal "files" "$(cat near/{bound-file,self/file,plain/file} | xargs)" "underneath self plain"
    expect_equal "the sizes in a listing" "$(find near -maxdepth 1 -type f -printf %s)" 11

    mkdir near/disk/new
    echo kept | tee near/disk/new/file >near/bound-file
    fails "a mount point was removed" rm near/bound-file
    fails "a mount point was renamed" mv near/disk near/moved
    lists top/disk file
    expect_equal "the mounted file" "$(<top/bound-file)" outside

    exec 3<near/disk/new/file
    kill_server 3<&-
    serve "$TOP $NEAR($RW)" 3<&-
    expect_equal "a covered file after a restart" "$(reread 3)" kept
    exec 3<&-
    rm -r near/disk/new
    say "without crossmnt, a client got what the mounts cover"
}

decides_for_each_client() {
    serve "$TOP -$RW,crossmnt $NEAR $FAR"
    attach "$FAR" "$TOP" far
    exec 3<far/disk/file 4<far/bound/file 5<far/alias/file
    serve "$TOP -$RW,crossmnt $NEAR $FAR(nocrossmnt)"
    expect_equal "with crossmnt" "$(cat near/{disk,bound,alias}/file | xargs)" "disk outside plain"
    fails "a handle led onto a hidden disk" reread 3
    fails "a handle led into a hidden bind mount" reread 4
    expect_equal "a file that is in the export anyway" "$(reread 5)" plain
    exec 3<&- 4<&- 5<&-
    lists far/bound underneath
    attach "$NEAR" "$TOP/disk" other
    detach other
    say "crossmnt held for one client alone, and old handles did not get round it"
}

follows_inner_exports() {
    exec 3<near/inner/file
    serve "$TOP $NEAR($RW,crossmnt) $FAR($RW)" "$TOP/inner *(ro)" "$TOP/bound $FAR(ro,nohide)"
    expect_equal "a file of the inner export" "$(reread 3; cat near/inner/file)" $'inner\ninner'
    fails "an old handle wrote to a read-only export" truncate -s 0 /proc/self/fd/3
    fails "the outer export wrote to a read-only one" touch near/inner/new
    exec 3<&-
    lists far/inner underneath
    lists far/bound "file single"
    fails "a nohide export was written" touch far/bound/new
    # The inner export does not name this client.
    touch near/bound/new
    detach near far
    say "inner exports kept their rules, and showed with crossmnt or nohide"
}

stands_in_without_root() {
    stop_server
    install "$PACENFS" pacenfs
    chown -R "$USER_ID" state top/{disk,.}
    SERVER=("${AS_USER[@]}" "$WORK/pacenfs")
    serve "$TOP $NEAR(rw)"
    attach "$NEAR" "$TOP" near
    lists near/disk ""
    expect_equal "a hidden file" "$(<near/bound-file)" ""
    fails "a file was made in a hidden mount" touch near/disk/new
    busybox umount -l top/disk
    lists near/disk underneath
    detach near
    say "an ordinary user's server showed hidden mounts as empty"
}

# table PATH LINE...
table() {
    printf '%s\n' "[[export]]" "path = '$TOP/$1'" "squash = 'none'" "${@:2}"
}

shows_unless_told_not_to() {
    serve "$(table . "allow = '*'")"
    attach "$NEAR" "$TOP" near
    expect_equal "files" "$(cat near/{disk,bound}/file | xargs)" "disk outside"
    serve "$(table . "allow = '*'" "hide_mounts = true")"
    lists near/disk underneath
    lists near/self file
    say "mounts showed until hide_mounts was set"
}

keeps_inner_rules() {
    serve "$(table . "allow = '*'")" "$(table inner "allow = '$NEAR'" "read_only = true")"
    expect_equal "a file of the inner export" "$(<near/inner/file)" inner
    fails "the outer export wrote to a read-only one" touch near/inner/new
    attach "$FAR" "$TOP" far
    fails "a client that the inner export does not allow read it" cat far/inner/file
    fails "it mounted it" attach "$FAR" "$TOP/inner" other

    mkdir -p top/holder/deep
    busybox mount -t tmpfs tmpfs top/holder/deep
    serve "$(table . "allow = '*'")" "$(table holder/deep)"
    fails "an inner export was moved away from its rules" mv near/holder near/moved

    local name
    mkdir top/disk/folder
    for name in plain self alias disk/folder; do
        serve "$(table . "allow = '*'")" "$(table "$name" "allow = '*'" "read_only = true")"
        grep -q "cannot be enforced" server.log || die "rules were accepted for $name"
    done
    detach near far
    say "an inner export kept its rules, or was refused"
}

takes_no_self_bind_for_a_disk() {
    serve "$(table self "mount_point = true")" "$(table bound "mount_point = true")"
    fails "a directory bound onto itself was taken for a disk" attach "$NEAR" "$TOP/self" near
    attach "$NEAR" "$TOP/bound" near
    detach near
    busybox mount -t tmpfs tmpfs top/self
    touch top/self/mounted
    wait_until grep -q "now that it is mounted" server.log
    attach "$NEAR" "$TOP/self" near
    lists near mounted
    detach near
    say "mount_point waited for a real mount"
}
