# shellcheck shell=bash
# fio writes blocks with checksums in five ways at once, and reads them back from the server.

# shellcheck source=tests/kernel/stores.sh
source "$HERE/stores.sh"

USUAL_MOUNTS='xfs-udp tmpfs-tcp memory-udp'
MEBIBYTES_EACH=1
READ=6

variants() { echo stores; }

host() {
    in_guest_with_stores guest
}

guest() {
    cat >jobs.fio <<END
[global]
directory=nfs
size=$((MEBIBYTES_EACH * SCALE))m
verify=crc32c
verify_fatal=1
verify_state_save=0
fallocate=none
unlink=1
thread=1
clocksource=clock_gettime
disk_util=0

[stream]
rw=write
bs=1m
end_fsync=1

[unaligned]
rw=randwrite
bsrange=1000-70000
bs_unaligned=1
fdatasync=16

[direct-in-parallel]
rw=randwrite
bs=16k
direct=1
ioengine=libaio
iodepth=16
verify_backlog=32

[synchronous]
rw=randwrite
bs=64k
sync=1

[mapped]
rw=randwrite
bs=32k
ioengine=mmap
end_fsync=1
END
    on_each_mount write_and_verify
}

write_and_verify() {
    local reads
    reads=$(calls_sent "$READ")
    fio --eta=never jobs.fio >fio.log 2>&1 || die "$MOUNT: $(head -n 30 fio.log)"
    expect_equal "$MOUNT: jobs that read their data back" "$(grep -c '^ *read: IOPS' fio.log)" 5
    reads=$(($(calls_sent "$READ") - reads))
    # For each MiB the direct job makes 64, and every other at least one.
    ((reads >= (64 + 4) * MEBIBYTES_EACH * SCALE)) || die "$MOUNT: with $reads READ calls, the client's cache was verified"
    say "$MOUNT: 5 jobs verified $((MEBIBYTES_EACH * SCALE)) MiB each, with $reads READ calls"
}
