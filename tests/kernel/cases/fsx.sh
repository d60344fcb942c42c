# shellcheck shell=bash
# fsx makes random reads, writes, mapped accesses and truncations of one file, and checks each byte that it reads.
#
#   SEED=N   the seed on the first mount

# shellcheck source=tests/kernel/stores.sh
source "$HERE/stores.sh"

USUAL_MOUNTS='ext4-tcp overlay-udp memory-tcp'
OPERATIONS=500
READ=6

variants() { echo stores; }

host() {
    local fsx
    fsx=$("$HERE/build-suite" fsx)
    in_guest_with_stores guest "$fsx" "${SEED:-1}"
}

guest() {
    # Advice drops cached pages, so that reads reach the server. NFSv3 cannot allocate or punch holes.
    cat >fsx.toml <<END
flen = 1048576
[opsize]
max = 131072
[weights]
read = 10
write = 10
mapread = 10
mapwrite = 10
truncate = 5
posix_fadvise = 20
close_open = 2
invalidate = 1
fsync = 1
fdatasync = 1
sendfile = 2
copy_file_range = 2
END
    SEED=$2
    on_each_mount exercise "$1"
}

exercise() {
    local operations=$((OPERATIONS * SCALE)) reads
    reads=$(calls_sent "$READ")
    "$1" -f fsx.toml -N "$operations" -S "$SEED" -P "$WORK" nfs/file >fsx.log 2>&1 ||
        die "$MOUNT, seed $SEED: $(head -n 20 fsx.log)"
    reads=$(($(calls_sent "$READ") - reads))
    ((reads >= operations / 10)) || die "$MOUNT: only $reads reads got past the client's cache"
    say "$MOUNT: $operations operations with seed $SEED, and $reads READ calls"
    SEED=$((SEED + 1))
}
