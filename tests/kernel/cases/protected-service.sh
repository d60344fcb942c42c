# shellcheck shell=bash
# The shipped unit lets the server read its certificates, load Kerberos's library and use the system's keytab.

# shellcheck source=tests/kernel/protection.sh
source "$HERE/protection.sh"
# shellcheck source=tests/kernel/systemd.sh
source "$HERE/systemd.sh"

variants() { echo tcp; }

host() {
    need_protection
    use_systemd
    in_guest guest "$PACENFS"
}

guest() {
    PACENFS=/usr/local/bin/pacenfs
    install "$1" "$PACENFS"
    use_protection
    start_tlshd
    start_kerberos
    mkdir -m 777 /srv/{mtls,krb5p}
    cp -a certificates /etc/pacenfs/tls
    cat >/etc/pacenfs/pacenfs.toml <<EOF
listen = "0.0.0.0:2049"
portmap = "built-in"
tls = "/etc/pacenfs/tls"

[[export]]
path = "/srv/mtls"
allow = "cert:client"

[[export]]
path = "/srv/krb5p"
allow = "$CLIENT_ADDRESS"
sec = "krb5p"
xprtsec = "none"
EOF
    cat "$HERE/../../config/pacenfs.service" - >/etc/systemd/system/pacenfs.service <<EOF
[Service]
NetworkNamespacePath=/proc/${ON_SERVER[2]}/ns/net
EOF
    systemctl start pacenfs

    local kind
    for kind in mtls krb5p; do
        mount -t nfs -o "vers=3,proto=tcp,nolock,retry=0,$(option_for "$kind")" "server.test:/srv/$kind" /mnt
        echo "$kind" >/mnt/file
        umount /mnt
        expect_equal "the file" "$(<"/srv/$kind/file")" "$kind"
        say "the service took a write with $kind"
    done
}
