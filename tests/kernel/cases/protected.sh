# shellcheck shell=bash
# Linux 6.12 with TLS and with Kerberos, against a real KDC.
#
#   tls, mtls, krb5, krb5i, krb5p   the work of `everyday`, with a lock held and the server killed in the middle
#   short                           all five at once, with little work, and who each caller acts as
#   faults                          what the server logs, and that nothing runs, when something is wrong

# shellcheck source=tests/kernel/cases/everyday.sh
source "$HERE/cases/everyday.sh"
# shellcheck source=tests/kernel/protection.sh
source "$HERE/protection.sh"

KINDS=(tls mtls krb5 krb5i krb5p)
ALICE=4321
ENTRIES=2000
export GUEST_LIMIT=1800

variants() { echo short faults "${KINDS[@]}"; }

host() {
    need_protection
    gcc -O -Wall -Wextra -Werror -o locker "$HERE/tools/locker.c"
    make_disk ext4
    attach_disk disk.raw
    in_guest guest "$1" "$WORK/locker"
}

guest() {
    LOCKER=$2
    use_protection
    mount_disk ext4
    echo "alice:x:$ALICE:$ALICE::/:/bin/false" >>/etc/passwd
    start_tlshd
    if [[ $1 == short ]]; then ROOT_IS_MACHINE=1 start_kerberos; else start_kerberos; fi
    start_rpcbind
    rpc.statd
    write_exports
    say "the client is ready"
    case $1 in
        short) short ;;
        faults) faults ;;
        *) work_a_day "$1" ;;
    esac
    stop_server
}

# Each kind has an export of its name, which serves no other kind.
write_exports() {
    local kind client options
    mkdir config
    for kind in "${KINDS[@]}"; do
        mkdir -m 1777 "disk/export/$kind"
        mkdir "$kind"
        client=$CLIENT_ADDRESS options=rw,no_root_squash,$(option_for "$kind")
        [[ $kind != mtls ]] || client=cert:client
        [[ $kind == *tls ]] || options+=,xprtsec=none
        echo "$WORK/disk/export/$kind $client($options)"
    done >config/exports
}

# serve [PREFIX...]
serve() {
    start_server "${ON_SERVER[@]}" "$@" "$PACENFS" serve --config config/exports --tls certificates \
        --state-dir disk/state --portmap built-in --landlock
}

# mount_kind KIND [OPTIONS]
mount_kind() {
    mount -t nfs -o "vers=3,proto=tcp,retry=0,${2:-$(option_for "$1")}" "server.test:$WORK/disk/export/$1" "$WORK/$1"
}

as() {
    setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"
}

## What works

short() {
    local kind
    serve
    head -c 1100K /dev/urandom >random
    for kind in "${KINDS[@]}"; do
        mount_kind "$kind"
        watch_the_wire "$kind"
        hold_lock "$kind"
        cp random "$kind/"
    done
    kill_and_restart "${KINDS[@]}"
    forget_cached_files
    for kind in "${KINDS[@]}"; do
        cmp random "$kind/random"
        rm "$kind/random"
    done
    say "read everything back"
    map_principals
}

work_a_day() {
    serve
    mkdir "disk/export/$1/crowded"
    (cd "disk/export/$1/crowded" && entry_names | xargs touch)
    head -c 100M /dev/urandom >random
    mount_kind "$1"
    watch_the_wire "$1"
    hold_lock "$1"
    (
        cd "$1" || exit
        unpack_and_compare
        use_git
        compile_and_run
        list_and_remove_crowded_folder
        round_trip "$WORK/random" "$(cksum <"$WORK/random")"
    ) &
    local working=$!
    wait_until test -d "disk/export/$1/tree/arch/mips/boot"
    kill_and_restart "$1"
    wait "$working"
}

# Where they are not encrypted, the capture must show a name and data, or it proves nothing.
watch_the_wire() {
    local expected=0 word
    [[ $1 != krb5 && $1 != krb5i ]] || expected=1
    tcpdump -i link0 -Z root --immediate-mode -U -B 32768 -w "$1.pcap" 2>"$1.capture" &
    local capture=$!
    wait_until grep -qs listening "$1.capture"
    echo secret-data >"$1/secret-name"
    expect_equal "what is read" "$(dd if="$1/secret-name" iflag=direct status=none)" secret-data
    expect_equal "what is listed" "$(echo "$1"/secret-*)" "$1/secret-name"
    echo end-of-capture >"/dev/udp/$SERVER_ADDRESS/9"
    wait_until grep -q end-of-capture "$1.pcap"
    kill "$capture"
    for word in secret-name secret-data; do
        expect_equal "$word in the capture of $1" "$(grep -a -c -m 1 "$word" "$1.pcap" || true)" "$expected"
    done
    say "mounted with $(option_for "$1"); the capture is as it should be"
}

hold_lock() {
    touch "$1/locked"
    { echo fcntl try write 0 100 && sleep infinity; } | "$LOCKER" "$1/locked" >"$1.lock" &
    wait_until test -s "$1.lock"
    expect_equal "the lock over $1" "$(cut -d ' ' -f 1 "$1.lock")" ok
    is_locked "$1" || die "the server does not hold the lock over $1"
}

is_locked() {
    [[ $("$LOCKER" "disk/export/$1/locked" <<<"fcntl test read 0 0") == write:0+100* ]]
}

# kill_and_restart KIND...
kill_and_restart() {
    local kind
    kill_server
    serve
    for kind; do wait_until is_locked "$kind"; done
    say "killed the server; the client has its locks again"
}

map_principals() {
    # The client's uids say nothing of who they are on the server.
    get_ticket 2001 alice
    get_ticket 2002 stranger
    get_ticket 2003 host/client.test /etc/krb5.keytab
    local uid
    for uid in 0 2001 2002 2003; do as "$uid" sh -c ": >krb5i/of-$uid"; done
    expect_equal "their owners" "$(stat -c %u disk/export/krb5i/of-* | xargs)" "65534 $ALICE 65534 65534"
    if as "$ALICE" sh -c ": >krb5i/planted" 2>/dev/null; then die "a uid without a ticket made a file"; fi
    say "principals act as their users, and others as nobody"
}

## What is refused

# is_refused WORDS KIND [OPTIONS]
is_refused() {
    if mount_kind "${@:2}" 2>/dev/null; then die "mounted ${*:2}"; fi
    logs "$1"
}

logs() {
    wait_until grep -qF "$1" server.log
    say "$(grep -F -m 1 "$1" server.log | cut -d ' ' -f 2-)"
    : >server.log
}

faults() {
    serve
    is_refused "it came with xprtsec=none" tls sec=sys
    is_refused "it came with xprtsec=tls" krb5 xprtsec=tls
    alter_messages tls "a message was altered"
    alter_messages krb5i "its arguments were altered"
    alter_messages krb5p "its arguments were altered"
    call_by_another_name
    revoke

    stop_server
    serve env LD_PRELOAD="$(echo /usr/lib/*/faketime/libfaketimeMT.so.1)" FAKETIME=+1h FAKETIME_DONT_FAKE_MONOTONIC=1 \
        NO_FAKE_STAT=1
    is_refused "set the clocks" krb5

    stop_server
    serve
    kadmin.local cpw -randkey nfs/server.test >/dev/null
    rm /tmp/krb5cc*
    get_ticket 0 root
    is_refused "the keytab needs the KDC's present key" krb5
}

# alter_messages KIND WORDS: flips a byte in each packet that is long enough to be the WRITE.
alter_messages() {
    mount_kind "$1"
    touch "$1/altered"
    tc qdisc add dev link0 clsact
    tc filter add dev link0 egress protocol ip u32 match u16 0x0400 0xfc00 at 2 \
        action pedit munge offset 900 u8 invert pipe action csum tcp
    dd if=/dev/zero of="$1/altered" bs=1000 count=1 conv=notrunc oflag=direct status=none 2>/dev/null &
    local writer=$!
    logs "$2"
    expect_equal "what the altered WRITE wrote" "$(stat -c %s "disk/export/$1/altered")" 0
    tc qdisc del dev link0 clsact
    wait "$writer" || true
    umount "$1"
    : >server.log
}

call_by_another_name() {
    echo "$SERVER_ADDRESS other.test" >>/etc/hosts
    if mount -t nfs -o vers=3,proto=tcp,retry=0,xprtsec=tls "other.test:$WORK/disk/export/tls" tls 2>/dev/null; then
        die "mounted by a name that the certificate lacks"
    fi
    logs "certificate names only server.test"
}

revoke() {
    mount_kind mtls xprtsec=mtls,soft,timeo=50,retrans=1
    "$PACENFS" tls client certificates other >/dev/null
    "$PACENFS" tls revoke certificates other >/dev/null
    reload
    touch mtls/before
    "$PACENFS" tls revoke certificates client >/dev/null
    reload
    touch mtls/after 2>/dev/null &
    logs "certificate is revoked"
    expect_equal "what the client made" "$(ls disk/export/mtls)" before
    kill -KILL "$!" 2>/dev/null || true
    umount --internal-only --lazy --no-canonicalize "$WORK/mtls"
}

reload() {
    kill -HUP "$SERVER_PID"
    logs reloaded
}
