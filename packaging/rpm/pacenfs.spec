# packaging/build gathers the files, and defines the macros that are not defined here.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost
%global clamp_mtime_to_source_date_epoch 1
%global use_source_date_epoch_as_buildtime 1

Name: pacenfs
Version: %{pacenfs_version}
Release: %{revision}
Summary: %{brief}
License: MIT OR Apache-2.0
Packager: %{maintainer}
Recommends: ca-certificates
Recommends: libgssapi_krb5.so.2()(64bit)

%description
%{details}

%install
cp -a "%{gathered}/." "%{buildroot}"

%files
/usr/bin/pacenfs
/usr/libexec/pacenfs
/usr/lib/systemd/system/pacenfs.*
/usr/share/bash-completion/completions/pacenfs
/usr/share/fish/vendor_completions.d/pacenfs.fish
/usr/share/zsh/site-functions/_pacenfs
%dir /etc/pacenfs
%dir /etc/pacenfs/pacenfs.toml.d
%config(noreplace) /etc/pacenfs/pacenfs.toml
%doc /usr/share/man/man*/*
%doc /usr/share/doc/pacenfs

# $1 is how many versions will be installed in the end. Debian's rpm has none of systemd's macros.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ "$1" -eq 1 ] || /usr/libexec/pacenfs/restart-after-upgrade systemctl || :
fi

%preun
if [ "$1" -eq 0 ] && command -v systemctl >/dev/null; then
    systemctl --quiet --no-reload disable pacenfs.socket pacenfs.service || :
    [ ! -d /run/systemd/system ] || systemctl stop pacenfs.socket pacenfs.service || :
fi

%postun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi
