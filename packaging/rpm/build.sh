# shellcheck shell=bash disable=SC2154 # packaging/build sets the variables.

build_rpm() {
    need_packages rpm
    # Its own database, since on Debian rpm would make one in the user's home.
    rpmbuild -bb --quiet --dbpath "$PWD/database" "$here/rpm/pacenfs.spec" \
        --define "_topdir $PWD" --define "_rpmdir $PWD/made" --define "gathered $FILES" \
        --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
        --define "pacenfs_version $PACKAGE_VERSION" --define "revision $REVISION" --define "maintainer $MAINTAINER" \
        --define "brief ${SUMMARY^}" --define "details %{expand:$DESCRIPTION}" >&2
}
