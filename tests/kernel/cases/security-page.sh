# shellcheck shell=bash
# An administrator follows each recipe of docs/security.md, and Linux 6.12 then writes a file as the right user.

# shellcheck source=tests/kernel/protection.sh
source "$HERE/protection.sh"

variants() { echo tcp; }

host() {
    need_protection
    in_guest guest
}

guest() {
    use_protection
    busybox hostname desk.example
    printf '%s\n' "$CLIENT_ADDRESS desk.example" "$SERVER_ADDRESS nas.example" >>/etc/hosts
    echo "alice:x:4321:4321::/:/bin/false" >>/etc/passwd
    busybox mount -t tmpfs tmpfs /srv
    mkdir -m 777 /srv/share
    start_rpcbind
    rpc.statd

    follow 'A trusted network'
    mount -o vers=3 nas.example:/srv/share /mnt
    writes_as 2001

    rm -rf /etc/pacenfs
    follow TLS
    cp -p /etc/pacenfs/tls/{ca.pem,laptop.pem,laptop.key} /etc/pacenfs/
    sed -n '/^Made the certificate of laptop/,$p' printed | grep -E '^(\[authenticate|x509)' >/etc/tlshd.conf
    tlshd --stderr &>tlshd.log &
    mount -o vers=3,xprtsec=mtls nas.example:/srv/share /mnt
    writes_as 1000

    rm -rf /etc/pacenfs
    ROOT_IS_MACHINE=1 start_kerberos
    rm /etc/krb5.keytab
    follow Kerberos
    get_ticket 2001 alice
    writes_as 4321
}

# follow HEADING: runs the commands in that section. Only the client's machine has rpcbind, and none has systemd.
follow() {
    local words
    while read -ra words <&3; do
        case ${words[*]} in
            'pacenfs serve'*) start_server "${ON_SERVER[@]}" "$PACENFS" "${words[@]:1}" --portmap built-in ;;
            pacenfs*) "$PACENFS" "${words[@]:1}" >>printed ;;
            kadmin*) kadmin.local "${words[@]:1}" >>kadmin.log ;;
            'systemctl start rpc-gssd') ;;
            *) "${words[@]}" ;;
        esac
    done 3< <(sed -n "/^## $1\$/,/^## /p" "$HERE/../../docs/security.md" |
        sed -n '/^...sh$/,/^...$/{/^[`]/!p}' | sed 's/ *#.*//; s/192\.168\.1\.0/10.1.0.0/')
    say "followed '$1'"
}

# writes_as UID: whom the server takes the client's user 2001 for.
writes_as() {
    setpriv --reuid 2001 --regid 2001 --clear-groups sh -c 'echo text >/mnt/file'
    expect_equal "the file's owner and size" "$(stat -c '%u %s' /srv/share/file)" "$1 5"
    rm /srv/share/file
    umount /mnt
    stop_server
}
