# shellcheck shell=bash
# A guest with systemd as process 1. A case sources this file, and calls `use_systemd` before `in_guest`. Its function
# then runs as a service, once the system is up.

## On the host

use_systemd() {
    need_packages systemd
    use_stock_kernel
}

# Takes the place of the harness's.
write_init() {
    local call=("$HERE/call" "$CASE" service_main "$@")
    cat >init <<EOF
#!/bin/bash
export PACENFS_GUEST=yes PATH=/usr/sbin:/usr/bin:/sbin:/bin CASES=${CASES@Q} KERNEL=${KERNEL@Q}
if [[ \$\$ == 1 ]]; then
    ${HERE@Q}/call ${CASE@Q} prepare_root "\$0" && exec /lib/systemd/systemd --unit=case.service --show-status=no
else
    ${call[*]@Q}
fi
echo "guest finished with status \$?"
busybox reboot -nf
EOF
    chmod +x init
}

## In the guest

# prepare_root SCRIPT: makes the host's root look like a new machine's.
prepare_root() {
    [[ ${PACENFS_GUEST:-} ]] || die "prepare_root runs only in the guest"
    # The host may be a container, and may have services of its own.
    rm -rf /.dockerenv /usr/sbin/policy-rc.d /etc/systemd/system /var/log/journal /lib/systemd/system-generators
    mkdir /etc/systemd/system
    : >/etc/fstab
    echo 0123456789abcdef0123456789abcdef >/etc/machine-id
    # The other early units would empty /tmp, which holds the test, or only take time.
    find /lib/systemd/system/{sysinit,timers}.target.wants -type l ! -name systemd-journald.service \
        ! -name systemd-sysctl.service -delete
    printf '%s\n' "[Service]" "ExecStart=$1" StandardOutput=tty TTYPath=/dev/console >/etc/systemd/system/case.service
}

service_main() {
    [[ ${PACENFS_GUEST:-} ]] || die "service_main runs only in the guest"
    export WORK=/run/work HOME=/root SYSTEMD_PAGER='' SYSTEMD_COLORS=0
    mkdir -m 1777 "$WORK"
    cd "$WORK" || exit
    trap '(($? == 0)) || journalctl --no-pager --lines 25' EXIT
    "$@"
}
