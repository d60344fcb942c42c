# shellcheck shell=bash
# A day's work on a mount: unpack, compare, git, compile, a large file, a large folder, and remove it all.
# The server runs on the host.

ENTRIES=20000
LEAST_FILES=2000

variants() { echo tcp udp; }

host() {
    mkdir -p export/crowded
    (cd export/crowded && entry_names | xargs touch)
    head -c 100M /dev/urandom >random
    start_server "$PACENFS" serve export --listen 127.0.0.1:0 --state-dir state --no-root-squash
    in_guest guest "$1" "$PORT" "$WORK/random" "$(cksum <random)"
    expect_equal "files left on the server" "$(ls -A export)" ""
    stop_server
}

entry_names() {
    seq -f 'entry-%05g' "$ENTRIES"
}

guest() {
    mount_nfs "$1" "$HOST" "$2"
    cd nfs || exit
    # Beside the rest, since each removal waits for the server's disk.
    list_and_remove_crowded_folder &
    local crowded=$!
    unpack_and_compare
    use_git
    compile_and_run
    round_trip "$3" "$4"
    rm -r tree clone answer answer.c large
    wait "$crowded"
    say "removed everything; $(client_resends) calls were resent in all"
    unmount_nfs
}

unpack_and_compare() {
    mkdir tree "$WORK/original"
    tar -xf "$KERNEL/tree.tar" -C "$WORK/original"
    tar -xf "$KERNEL/tree.tar" -C tree
    forget_cached_files
    diff -r --no-dereference "$WORK/original" tree
    diff <(describe "$WORK/original") <(describe tree)
    local files
    files=$(find "$WORK/original" -type f | wc -l)
    ((files >= LEAST_FILES)) || die "the tree has only $files files"
    say "unpacked and compared $files files"
}

describe() {
    find "$1" ! -type d -printf '%P %y %m %s %T@\n' | sort
}

use_git() {
    configure_git
    local project=tree/scripts/kconfig
    git -C "$project" init -q
    git -C "$project" add --force .
    git -C "$project" commit -qm 'Add everything'
    git clone -q "$project" clone
    forget_cached_files
    git -C clone fsck --strict --no-progress
    diff -r --exclude .git "$WORK/original/scripts/kconfig" clone
    say "committed, cloned and checked $(git -C clone ls-files | wc -l) files"
}

compile_and_run() {
    printf '%s\n' '#include <stdio.h>' 'int main(void) { printf("%d", 6 * 7); }' >answer.c
    gcc -o answer answer.c
    forget_cached_files
    expect_equal "the program's output" "$(./answer)" 42
    say "compiled and ran a program"
}

# round_trip FILE CHECKSUM
round_trip() {
    cp "$1" large
    forget_cached_files
    expect_equal "the large file's checksum" "$(cksum <large)" "$2"
    say "wrote and read 100 MiB"
}

list_and_remove_crowded_folder() {
    diff <(entry_names) <(find crowded -mindepth 1 -printf '%f\n' | sort)
    say "listed $ENTRIES entries once each"
    rm -r crowded
}
