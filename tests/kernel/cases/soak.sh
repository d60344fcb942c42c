# shellcheck shell=bash
# The soak of tools/soak, with the Linux client beside its own: on TCP and UDP, and losing packets. The server runs
# on the host.
#
#   SOAK_SECONDS=N   how long     KILL_EVERY=N   the seconds between SIGKILLs

# In seconds, on average. A client that is slower was stuck for much of the time.
SLOWEST_ROUND=30

variants() { echo mixed; }

host() {
    local seconds=${SOAK_SECONDS:-15}
    PACENFS_BIN=$PACENFS "$PACENFS_TOOLS/soak" "$seconds" "${KILL_EVERY:-3}" "$HERE/call" "$CASE" machine "$seconds"
}

# machine SECONDS PORT
machine() {
    GUEST_LIMIT=$((GUEST_LIMIT + 2 * $1))
    trap '[[ ! -e qemu.pid ]] || kill "$(<qemu.pid)"' TERM
    in_guest guest "$2" "$1" &
    wait $!
}

# guest PORT SECONDS
guest() {
    local transport clients=() client
    for transport in tcp udp; do
        # A mount keeps working under the next, through the folder that its client is in.
        mount_nfs "$transport" "$HOST" "$1" nosharecache,lookupcache=positive
        (cd nfs && write_and_compare "$transport" $((1 + $2 / SLOWEST_ROUND))) &
        clients+=($!)
        wait_until test -e "nfs/linux-$transport-0"
    done
    tc qdisc add dev eth0 root netem loss 2%
    touch nfs/started
    for client in "${clients[@]}"; do
        wait "$client"
    done
}

# Rewrites eight files in turn through the client's cache, and reads each past that cache before it is written again.
# It changes no names, since such a call may fail when it is sent again after a kill. In Perl, since starting programs
# is slow under emulation.
write_and_compare() {
    perl -MFcntl -e '
        my ($transport, $fewest_rounds) = @ARGV;
        my (@expected, $round, $bytes);
        sub compare {
            my ($name, $expected) = @_;
            sysopen(my $file, $name, O_RDONLY | Fcntl::O_DIRECT) or die "$name: $!";
            defined sysread($file, my $found, length($expected) + 1) or die "$name: $!";
            $found eq $expected or die "$name has other data";
            $bytes += length $found;
        }
        for ($round = 0; !-e "stop"; $round++) {
            my ($slot, $name) = ($round % 8, "linux-$transport-" . $round % 8);
            compare($name, $expected[$slot]) if $round >= 8;
            $expected[$slot] = pack("N*", $round, map { rand 2**32 } 1 .. 250) x (1 + rand 200);
            open(my $file, ">", $name) or die "$name: $!";
            syswrite($file, $expected[$slot]) == length $expected[$slot] and close $file or die "$name: $!";
            select undef, undef, undef, 0.5;
        }
        compare("linux-$transport-$_", $expected[$_]) for 0 .. $#expected;
        printf "Linux on %s wrote and compared %d files, %d MiB\n", $transport, $round, $bytes >> 20;
        $round >= $fewest_rounds or die "that is fewer than $fewest_rounds";
    ' "$@"
}
