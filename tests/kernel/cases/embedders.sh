# shellcheck shell=bash
# The kernel mounts programs that embed the library: each example, and a crate from outside the checkout.
# EMBEDDERS=DIR takes the programs from a folder that tests/embedders/build has filled.

variants() { echo all; }

host() {
    local programs=${EMBEDDERS:-$WORK}
    [[ ${EMBEDDERS:-} ]] || "$HERE/../embedders/build" "$programs"
    "$programs/outside" check | tail -n 1
    in_guest guest "$programs"
}

guest() {
    PATH=$1:$PATH
    mkdir -m 777 files
    with_mount printed uses_a_directory env -C files directory
    with_mount udp reads_a_generated_tree generated
    with_mount printed is_audited audit_log
    with_mount printed works_with_files from_nfsserve before
    with_mount printed works_with_files from_nfsserve
    with_mount udp works_with_files from_nfsserve
    with_mount tcp has_files_published outside
}

# with_mount tcp|udp|printed FUNCTION PROGRAM...: runs the function in the program's export.
with_mount() {
    start_server "${@:3}"
    if [[ $1 == printed ]]; then
        local options source
        read -r _ _ _ _ options source _ < <(grep '^mount ' server.out)
        mount --mkdir --internal-only -t nfs -o "$options" "$source" nfs
    else
        mount_nfs "$1" 127.0.0.1 "$PORT"
    fi
    cd nfs || exit
    "$2"
    unmount_nfs
    kill -INT "$SERVER_PID"
    wait "$SERVER_PID"
    SERVER_PID=
    say "${*:3} ($1): $2"
}

has_printed() {
    grep -qxF "$1" "$WORK/server.out"
}

uses_a_directory() {
    echo through >file
    expect_equal "the file on the server's side" "$(<"$WORK/files/file")" through
}

reads_a_generated_tree() {
    local entries=(12/*)
    expect_equal "7 times 8" "$(<7/8)" 56
    expect_equal "the entries of a directory" "${#entries[@]}" 99
    if mkdir new 2>/dev/null; then die "a read-only store was changed"; fi
}

is_audited() {
    "${AS_USER[@]}" sh -c 'echo text >draft && mv draft final'
    wait_until has_printed "inode $(stat -c %i final) is idle"
    rm final 2>/dev/null && die "squashed root removed another's file from a sticky directory"
    has_printed "uid $USER_ID: create draft"
    has_printed "uid $USER_ID: rename draft to final"
}

works_with_files() {
    head -c 300000 /dev/urandom >"$WORK/data"
    mkdir -p a/b
    cp "$WORK/data" a/b/draft
    mv a/b/draft a/final
    ln -s a/final link
    chmod 600 a/final
    touch a/b/{1..60}
    forget_cached_files
    cmp link "$WORK/data"
    local entries=(a/b/*)
    expect_equal "the entries of a directory" "${#entries[@]}" 60
    expect_equal "a mode" "$(stat -c %a a/final)" 600
    rm -r a link
    expect_equal "what is left" "$(ls -A)" ""
}

has_files_published() {
    mkdir -m 777 inbox
    "${AS_USER[@]}" sh -c 'seq 100000 >inbox/numbers'
    wait_until has_printed "published numbers of uid $USER_ID: 588895 bytes"
    forget_cached_files
    cmp inbox/numbers <(seq 100000)
    rm inbox/numbers
    expect_equal "what is left" "$(ls -A inbox)" ""
}
