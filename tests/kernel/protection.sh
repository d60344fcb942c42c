# shellcheck shell=bash
# TLS and Kerberos in the guest. The guest is the client, client.test, and runs tlshd, a KDC and rpc.gssd. The server,
# server.test, has a network of its own. A case calls `need_protection` on the host and `use_protection` in the guest.

# shellcheck source=tests/kernel/nfs-utils.sh
source "$HERE/nfs-utils.sh"

PROTECTION=${KERNEL:+${KERNEL%/*}/protection-1}
CLIENT_ADDRESS=10.1.0.1
SERVER_ADDRESS=10.1.0.2
REALM=TEST
# A prefix that runs a command on the server's machine.
ON_SERVER=()

## On the host

need_protection() {
    use_stock_kernel
    need_nfs_utils
    need_packages libgssapi-krb5-2 libss2 libev4 libevent-core-2.1-7 libnfsidmap1 libkeyutils1 libdbus-1-3 \
        libnl-genl-3-200 libglib2.0-0 libgnutls30 debian-archive-keyring
    (
        flock 9
        [[ -d $PROTECTION ]] || unpack_protection
    ) 9>"$PROTECTION.lock"
}

unpack_protection() {
    local scratch=$WORK/packages mirror
    unpack_packages "$scratch" krb5-kdc krb5-admin-server krb5-user libkadm5srv-mit12 libkadm5clnt-mit12 libkdb5-10 \
        libgssrpc4 libverto1 libverto-libev1 libfaketime tcpdump libpcap0.8

    # Only Debian 13 has tlshd. It runs on Debian 12's libraries.
    mkdir -p "$WORK/apt/lists/partial"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$WORK/apt/sources.list"
    local apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$WORK/apt/sources.list"
        -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$WORK/apt/lists" -o "Dir::Cache=$WORK/apt")
    "${apt[@]}" update
    (cd "$WORK/apt" && "${apt[@]}" download ktls-utils)
    dpkg-deb --extract "$WORK"/apt/ktls-utils_*.deb "$scratch"

    rm -rf "${scratch:?}/usr/share" "$PROTECTION.new"
    cp -a "$scratch/usr" "$PROTECTION.new"
    mv "$PROTECTION.new" "$PROTECTION"
}

## In the guest

use_protection() {
    cp -asf "$PROTECTION/." /usr/
    use_nfs_utils
    busybox hostname client.test
    printf '%s\n' "127.0.0.1 localhost" "$CLIENT_ADDRESS client.test" "$SERVER_ADDRESS server.test" >/etc/hosts
    modprobe --all nfsv3 veth tls gcm ctr cts ghash-generic rpcsec_gss_krb5

    unshare --net --uts sleep infinity &
    wait_until grep -qx sleep "/proc/$!/comm"
    ON_SERVER=(nsenter --target "$!" --net --uts)
    ip link add link0 type veth peer name eth0 netns "$!"
    ip address add "$CLIENT_ADDRESS/24" dev link0
    ip link set link0 up
    "${ON_SERVER[@]}" busybox sh -ec "hostname server.test; ip link set lo up
        ip address add $SERVER_ADDRESS/24 dev eth0; ip link set eth0 up"
}

# Follows what `pacenfs tls` prints. The authority is in $WORK/certificates, and the client is called `client`.
start_tlshd() {
    "$PACENFS" tls init certificates --name server.test >/dev/null
    "$PACENFS" tls client certificates client >printed
    mkdir -p /etc/pacenfs
    cp -p certificates/{ca.pem,client.pem,client.key} /etc/pacenfs/
    grep -E '^(\[authenticate|x509)' printed >/etc/tlshd.conf
    tlshd --stderr &>tlshd.log &
}

# The system's keytab gets the keys of both machines. Root calls with its own ticket, like any user, or with the machine's
# if ROOT_IS_MACHINE is set, which is the default of rpc.gssd. The realm maps machines to alice, and the server must not.
start_kerberos() {
    cat >/etc/krb5.conf <<EOF
[libdefaults]
default_realm = $REALM
dns_lookup_kdc = false
dns_canonicalize_hostname = false
rdns = false
[realms]
$REALM = {
    kdc = 127.0.0.1
    database_name = $WORK/principals
    key_stash_file = $WORK/stash
    auth_to_local = RULE:[2:\$1](host)s/.*/alice/
    auth_to_local = DEFAULT
}
[domain_realm]
.test = $REALM
EOF
    kdb5_util create -s -P unused >/dev/null
    kadmin.local &>kadmin.log <<EOF
addprinc -randkey nfs/server.test
addprinc -randkey host/client.test
addprinc -randkey root
addprinc -randkey alice
addprinc -randkey stranger
ktadd nfs/server.test host/client.test
ktadd -k $WORK/users.keytab root alice stranger
EOF
    krb5kdc
    get_ticket 0 root
    mkdir -p /run/rpc_pipefs
    busybox mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
    if [[ ${ROOT_IS_MACHINE-} ]]; then rpc.gssd -p /run/rpc_pipefs; else rpc.gssd -n -p /run/rpc_pipefs; fi
}

# get_ticket UID PRINCIPAL [KEYTAB]: puts it where rpc.gssd looks for that user's.
get_ticket() {
    kinit -k -t "${3:-$WORK/users.keytab}" -c "/tmp/krb5cc_$1" "$2"
    chown "$1" "/tmp/krb5cc_$1"
}

# option_for tls|mtls|krb5|krb5i|krb5p: prints it as mounts and exports files both spell it.
option_for() {
    if [[ $1 == *tls ]]; then echo "xprtsec=$1"; else echo "sec=$1"; fi
}
