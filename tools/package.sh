# shellcheck shell=bash
# shellcheck disable=SC2154 # `toolkit` is toolkit.sh's
# ./build.sh package: a tarball and a .deb of the same files, in build/package.

# The reference part is the file's own output, so the page cannot fall behind it.
write_man_page() {
    local option
    cat <<EOF
.TH SELFTEST 1 "" "selftest $1"
.SH NAME
selftest \\- test a GPU node, or a group of them, within a time budget
.SH DESCRIPTION
The manual and the examples are in /usr/share/doc/selftest.
EOF
    for option in help:OPTIONS list:CHECKS version:BUILD; do
        printf '.SH %s\n.nf\n' "${option#*:}"
        build/selftest "--${option%:*}" | sed 's/\\/\\e/g; s/-/\\-/g; s/^/\\\&/'
        echo .fi
    done
}

# copy_first TARGET CANDIDATE...
copy_first() {
    local target=$1 file
    shift
    for file in "$@"; do
        if [ -f "$file" ]; then
            cp "$file" "$target"
            return
        fi
    done
    die "cannot find the licence for ${target##*/}; looked for $*"
}

copy_licences() {
    local folder=$1 cuda=${toolkit[nvcc]%/bin/nvcc} nccl=${toolkit[nccl.h]%/include/nccl.h}
    mkdir -p "$folder"
    cp LICENSE "$folder/selftest"
    copy_first "$folder/cuda" "$cuda"/{LICENSE,EULA.txt} /usr/share/doc/libcublas-dev-*/copyright
    copy_first "$folder/nccl" "$nccl"/{LICENSE.txt,share/doc/libnccl-dev/copyright,share/doc/libnccl2/copyright}
    copy_first "$folder/glibc" /usr/share/common-licenses/LGPL-2.1 /usr/share/licenses/glibc/COPYING.LIB
}

stage_files() {
    local usr=$1/usr version=$2
    local doc=$usr/share/doc/selftest
    mkdir -p "$usr"/{bin,lib/systemd/system,share/man/man1} "$doc"
    cp build/selftest "$usr/bin"
    write_man_page "$version" | gzip -9n >"$usr/share/man/man1/selftest.1.gz"
    cp -r README.md LICENSE docs "$doc"
    sed -i 's|/usr/local/bin/|/usr/bin/|' "$doc"/docs/examples/*
    cp "$doc"/docs/examples/*.service "$usr/lib/systemd/system"
    build/selftest --version >"$doc/BUILD"
    copy_licences "$doc/licences"
    chmod -R u=rwX,go=rX "$1"
}

# No dependency on the driver: a missing one is something that selftest reports.
write_control() {
    mkdir -m 755 "$1/DEBIAN"
    cat >"$1/DEBIAN/control" <<EOF
Package: selftest
Version: $2
Architecture: amd64
Section: admin
Priority: optional
Maintainer: the selftest authors
Installed-Size: $(du -sk "$1/usr" | cut -f 1)
Description: GPU node check that answers within a time budget
$(build/selftest --version | sed '1d; s/^/  /')
EOF
}

# An enabled unit that has lost its file would keep kubelet and slurmd from starting.
write_prerm() {
    cat >"$1/DEBIAN/prerm" <<'EOF'
#!/bin/sh
if [ "$1" = remove ] && command -v systemctl >/dev/null; then
    systemctl ${DPKG_ROOT:+"--root=$DPKG_ROOT"} disable selftest.service || true
fi
EOF
    chmod 755 "$1/DEBIAN/prerm"
}

make_packages() {
    need tar gzip dpkg-deb
    build_targets selftest
    local version name out=build/package
    version=$(build/selftest --version | sed -n '1s/.* //p')
    name=selftest-$version-x86_64
    rm -rf "$out"
    mkdir -p "$out/stage"
    stage_files "$out/stage" "$version"
    write_control "$out/stage" "$version"
    write_prerm "$out/stage"
    # Most of the file is compressed already, so more effort gains little.
    tar -C "$out/stage" --owner=0 --group=0 --transform "s|^usr|$name|" -c usr | gzip -1 >"$out/$name.tar.gz" &
    dpkg-deb --root-owner-group -Zgzip -z1 --build "$out/stage" "$out/selftest_${version}_amd64.deb" >&2
    wait $! || die "cannot write the tarball"
    rm -rf "$out/stage"
    (cd "$out" && sha256sum -- *.deb *.tar.gz >SHA256SUMS)
    say "wrote $(echo "$out"/*)"
}
