# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.

build_deb() {
    need_packages dpkg-dev
    cp -a "$FILES" root
    mv root/usr/share/zsh/{site-functions,vendor-completions}
    (cd root/usr/share/doc/pacenfs && add_debian_docs)

    install -D -t root/DEBIAN "$here"/deb/{postinst,prerm,postrm}
    print_control >root/DEBIAN/control
    (cd root && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum) >root/DEBIAN/md5sums
    (cd root && find etc -type f -printf '/%p\n') >root/DEBIAN/conffiles
    dpkg-deb --root-owner-group --build root made >/dev/null
}

add_debian_docs() {
    rm LICENSE-APACHE
    ln -s ../../common-licenses/Apache-2.0 LICENSE-APACHE
    cat - LICENSE-MIT >copyright <<END
pacenfs is under the MIT licence below or, at your option, the Apache License 2.0, which is in
/usr/share/common-licenses/Apache-2.0. THIRD-PARTY-NOTICES in this folder covers the crates that it contains.

END
    gzip --best --no-name <CHANGELOG.md >changelog.gz
    gzip --best --no-name >changelog.Debian.gz <<END
pacenfs ($PACKAGE_VERSION-$REVISION) stable; urgency=medium

  * Package pacenfs $VERSION. CHANGELOG.md says what changed.

 -- $MAINTAINER  $(date --utc --rfc-email --date "@$SOURCE_DATE_EPOCH")
END
}

print_control() {
    local libraries
    # dpkg-shlibdeps works only in what looks like a source package.
    install -D /dev/null debian/control
    libraries=$(dpkg-shlibdeps --warnings=0 -O root/usr/bin/pacenfs)
    cat <<END
Package: pacenfs
Version: $PACKAGE_VERSION-$REVISION
Architecture: $(dpkg --print-architecture)
Maintainer: $MAINTAINER
Installed-Size: $(du --summarize --apparent-size --block-size 1K root | cut -f 1)
Depends: ${libraries#shlibs:Depends=}
Recommends: ca-certificates, libgssapi-krb5-2
Section: net
Priority: optional
Description: $SUMMARY
$(sed -e 's/^$/./' -e 's/^/ /' <<<"$DESCRIPTION")
END
}
