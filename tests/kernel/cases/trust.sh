# shellcheck shell=bash
# Whose uid the server believes. The guest calls itself by its network address to pass for another machine, and
# `noresvport` makes the kernel's client call from a port that any user could have.

variants() { echo tcp; }

host() {
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1"
}

ADDRESS=10.0.2.15
AS_OTHER=(setpriv --reuid 1002 --regid 1002 --clear-groups)

guest() {
    mount_disk ext4
    echo public >disk/export/public
    echo private >private
    install -m 600 -o "$USER_ID" private disk/export
    mkdir -m 1777 disk/export/shared

    needs_a_low_port "$1"
    serves_other_ports "$1" private root --insecure
    serves_other_ports "$1" "" root --read-only
    serves_other_ports "$1" private user
    keeps_accounts_apart "$1"
}

needs_a_low_port() {
    serve_disk root --listen "$ADDRESS:2049" --allow "$ADDRESS"
    if mount_nfs "$1" "$ADDRESS" "$PORT" noresvport 2>/dev/null; then die "a high port was believed"; fi
    wait_until grep -q -e --insecure server.log
    mount_nfs "$1" "$ADDRESS" "$PORT"
    expect_equal "the owner's file" "$("${AS_USER[@]}" cat nfs/private)" private
    unmount_nfs
    stop_server
}

# serves_other_ports PROTOCOL WHAT-THE-OWNER-READS root|user [OPTION]
serves_other_ports() {
    rm -rf disk/state/*
    serve_disk "${@:3}" --listen "$ADDRESS:2049" --allow "$ADDRESS"
    mount_nfs "$1" "$ADDRESS" "$PORT" noresvport
    expect_equal "a public file under ${*:3}" "$(<nfs/public)" public
    expect_equal "a private file under ${*:3}" "$("${AS_USER[@]}" cat nfs/private 2>/dev/null || true)" "$2"
    unmount_nfs
    stop_server
}

keeps_accounts_apart() {
    serve_disk user
    mount_nfs "$1" 127.0.0.1 "$PORT"
    expect_equal "what the owner reads" "$("${AS_USER[@]}" cat nfs/private)" private
    expect_equal "what root reads" "$(<nfs/private)" private
    expect_equal "what another account reads" "$("${AS_OTHER[@]}" cat nfs/public nfs/private 2>/dev/null || true)" public
    if "${AS_OTHER[@]}" touch nfs/planted 2>/dev/null; then die "another account made a file"; fi
    "${AS_OTHER[@]}" sh -ec 'cd nfs/shared; mkdir dir; echo its own >dir/file; cp -p dir/file copy; rm -r dir'
    expect_equal "what it left where anyone may" "$(cat disk/export/shared/*)" "its own"
    unmount_nfs
    stop_server
}
