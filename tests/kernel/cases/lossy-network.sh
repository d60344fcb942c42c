# shellcheck shell=bash
# Calls that must not run twice, over UDP with packets lost, duplicated and reordered in both directions.
# The variant without the duplicate request cache shows that the test can tell.

WORKERS=10
ROUNDS_EACH=50

variants() { echo with-cache without-cache; }

host() {
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1"
}

guest() {
    local options=() worker workers=() errors resends
    [[ $1 == with-cache ]] || options=(--drc-entries 0)
    mount_disk ext4
    serve_disk root "${options[@]}"
    mount_nfs udp 127.0.0.1 "$PORT" timeo=1

    # The workers have a folder each, since the client changes one folder one call at a time.
    seq -f 'nfs/%g' "$WORKERS" | xargs mkdir
    tc qdisc add dev lo root netem loss 10% duplicate 5% delay 2ms 2ms
    for ((worker = 1; worker <= WORKERS; worker++)); do
        rounds "nfs/$worker" >>errors &
        workers+=($!)
    done
    wait "${workers[@]}"
    tc qdisc delete dev lo root

    errors=$(wc -l <errors)
    resends=$(client_resends)
    say "$((WORKERS * ROUNDS_EACH)) rounds, $resends calls resent, $errors errors"
    ((resends >= 100)) || die "too few calls were resent to prove anything"
    if [[ $1 == with-cache ]]; then
        expect_equal errors "$(head errors)" ""
        expect_equal "names left on the server" "$(find disk/export -mindepth 2)" ""
    else
        grep -qE 'File exists|No such file' errors || die "no call ran twice, even without the cache"
    fi
    unmount_nfs
    stop_server
}

# Prints a line for each round that fails. In Perl, since starting programs is slow under emulation.
rounds() {
    perl -e '
        my ($folder, $rounds) = @ARGV;
        for my $round (1 .. $rounds) {
            my ($made, $moved) = ("$folder/made-$round", "$folder/moved-$round");
            mkdir($made) && rename($made, $moved) && rmdir($moved) or print "$made: $!\n";
        }' "$1" "$ROUNDS_EACH"
}
