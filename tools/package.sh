# shellcheck shell=bash
# shellcheck disable=SC2154 # `toolkit`, `slim` and `old_glibc_flags` are toolkit.sh's
# ./build.sh package: the files of a release, in build/package. They hold no time, path, owner or host name of the
# build, so the same source and tools give the same bytes.

declare -A package_of # its name, version, cpu and debian_cpu
package_summary="GPU node check that answers within a time budget"

# An enabled unit that has lost its file would keep kubelet and slurmd from starting. dpkg says "remove", and rpm
# how many versions remain.
# shellcheck disable=SC2016
before_removal='if { [ "$1" = remove ] || [ "$1" = 0 ]; } && command -v systemctl >/dev/null; then
    systemctl ${DPKG_ROOT:+"--root=$DPKG_ROOT"} disable selftest.service || true
fi'

# write_man_page PROGRAM SUMMARY OPTION:SECTION...: the sections are the program's own output, so the page cannot
# fall behind it.
write_man_page() {
    local program=$1 name=${1##*/} summary=$2 option
    shift 2
    cat <<EOF
.TH ${name^^} 1 "" "selftest ${package_of[version]}"
.SH NAME
$name \\- $summary
.SH DESCRIPTION
The manual and the examples are in /usr/share/doc/selftest.
EOF
    for option in "$@"; do
        printf '.SH %s\n.nf\n' "${option#*:}"
        COLUMNS=80 "$program" "--${option%:*}" | sed 's/\\/\\e/g; s/-/\\-/g; s/^/\\\&/'
        echo .fi
    done
}

# From --help, which is printed from the table of options.
write_completion() {
    local options
    options=$(build/selftest --help | sed -En 's/^ +(-., )?(--[a-z][a-z-]*).*/\2/p' | xargs)
    echo "complete -o default -W '$options' selftest"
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
    local usr=$1/usr
    local doc=$usr/share/doc/selftest man=$usr/share/man/man1
    mkdir -p "$usr"/{bin,lib/systemd/system,share/{selftest/selftest_report,bash-completion/completions}} "$doc" "$man"
    cp build/selftest tools/selftest-report "$usr/bin"
    cp tools/selftest_report/*.{py,css} "$usr/share/selftest/selftest_report"
    write_man_page build/selftest "test a GPU node, or a group of them, within a time budget" \
        help:OPTIONS list:CHECKS version:BUILD | gzip -9n >"$man/selftest.1.gz"
    write_man_page tools/selftest-report "read the reports of a fleet" help:OPTIONS |
        gzip -9n >"$man/selftest-report.1.gz"
    write_completion >"$usr/share/bash-completion/completions/selftest"
    cp -r README.md CHANGELOG.md LICENSE docs "$doc"
    # Two of the examples bring their own file.
    find "$doc/docs/examples" -type f ! -name Dockerfile ! -name cloud-init-fetch.yaml \
        -exec sed -i 's|/usr/local/bin/|/usr/bin/|' {} +
    cp "$doc"/docs/examples/*.service "$usr/lib/systemd/system"
    build/selftest --version >"$doc/BUILD"
    copy_licences "$doc/licences"
    settle "$1"
}

# settle FOLDER: gives everything in it the modes and the time that it has in every build.
settle() {
    chmod -R u=rwX,go=rX,a-s "$1"
    find "$1" -exec touch --date "@$SOURCE_DATE_EPOCH" {} +
}

write_tar() { tar --create --file - --format=gnu --sort=name --owner=0 --group=0 --numeric-owner "$@"; }

# The makers take the staged files and the folder to write to. Most of the file is compressed already, so more
# effort gains little. No package depends on the driver, since a missing one is something that selftest reports,
# nor on Python, which a node does not need.

make_tarball() {
    local name=${package_of[name]}-${package_of[version]}-${package_of[cpu]}
    write_tar -C "$1" --transform "s|^usr|$name|" usr | gzip -1n >"$2/$name.tar.gz"
}

make_deb() {
    local tree=$1/deb
    mkdir -m 755 "$tree" "$tree/DEBIAN"
    cp -a "$1/usr" "$tree"
    cat >"$tree/DEBIAN/control" <<EOF
Package: ${package_of[name]}
Version: ${package_of[version]}
Architecture: ${package_of[debian_cpu]}
Section: admin
Priority: optional
Maintainer: the selftest authors
Installed-Size: $(find "$1/usr" -type f -printf '%s\n' | awk '{ kib += int(($1 + 1023) / 1024) } END { print kib }')
Suggests: python3 (>= 3.9)${slim:+
Provides: selftest
Conflicts: selftest
Replaces: selftest}
Description: $package_summary
$(build/selftest --version | sed '1d; s/^/  /')
EOF
    printf '#!/bin/sh\n%s\n' "$before_removal" >"$tree/DEBIAN/prerm"
    chmod 755 "$tree/DEBIAN/prerm"
    settle "$tree"
    dpkg-deb --root-owner-group -Zgzip -z1 --build "$tree" \
        "$2/${package_of[name]}_${package_of[version]}_${package_of[debian_cpu]}.deb" >&2
}

# The shell lists the files, since the patterns of rpmbuild fail below a folder with a space in its name.
make_rpm() {
    cat >"$1/spec" <<EOF
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w1.gzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
Name: ${package_of[name]}
Version: ${package_of[version]}
Release: 1
Summary: $package_summary
License: MIT AND BSD-3-Clause AND Apache-2.0 AND LGPL-2.1-or-later AND LicenseRef-NVIDIA-CUDA
AutoReqProv: no
Suggests: python3 >= 3.9${slim:+
Conflicts: selftest}
%description
$(build/selftest --version | sed 1d)
%install
mkdir -p "%{buildroot}" && cp -a "$1/usr" "%{buildroot}"
%preun
$before_removal
%files
$(cd "$1" && printf '/%s\n' usr/{bin,lib/systemd/system,share/bash-completion/completions,share/man/man1}/*)
/usr/share/selftest
%doc /usr/share/doc/selftest
EOF
    rpmbuild --quiet -bb --target "${package_of[cpu]}" --define "_topdir $1/rpm" --define "_rpmdir $2" \
        --define "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm" "$1/spec" >&2
}

# add_blob LAYOUT FILE: moves the file into an image, and prints the fields that refer to it.
add_blob() {
    local sum
    sum=$(sha256sum <"$2" | cut -d ' ' -f 1)
    printf '"digest":"sha256:%s","size":%s' "$sum" "$(stat -c %s "$2")"
    mv "$2" "$1/blobs/sha256/$sum"
}

# An image of only the slim file and the licences, for COPY --from. It has no glibc, so it does not run by itself.
make_image() {
    local work=$1/image tag=selftest-slim:${package_of[version]} kind=application/vnd.oci.image
    local layout=$work/layout contents layer config manifest
    mkdir -p "$work/root" "$layout/blobs/sha256"
    cp build/selftest-slim "$work/root/selftest"
    cp -r "$1/usr/share/doc/selftest/licences" "$work/root"
    settle "$work/root"
    write_tar -C "$work/root" licences selftest >"$work/layer"
    contents=$(sha256sum <"$work/layer" | cut -d ' ' -f 1)
    gzip -n "$work/layer"
    layer=$(add_blob "$layout" "$work/layer.gz")
    local platform="\"architecture\":\"${package_of[debian_cpu]}\",\"os\":\"linux\""
    cat >"$work/config" <<EOF
{$platform,"config":{"Labels":{"org.opencontainers.image.title":"selftest-slim",
"org.opencontainers.image.version":"${package_of[version]}"}},
"rootfs":{"type":"layers","diff_ids":["sha256:$contents"]}}
EOF
    config=$(add_blob "$layout" "$work/config")
    cat >"$work/manifest" <<EOF
{"schemaVersion":2,"mediaType":"$kind.manifest.v1+json","config":{"mediaType":"$kind.config.v1+json",$config},
"layers":[{"mediaType":"$kind.layer.v1.tar+gzip",$layer}]}
EOF
    manifest=$(add_blob "$layout" "$work/manifest")
    cat >"$layout/index.json" <<EOF
{"schemaVersion":2,"mediaType":"$kind.index.v1+json","manifests":[{"mediaType":"$kind.manifest.v1+json",$manifest,
"platform":{$platform},"annotations":{"org.opencontainers.image.ref.name":"$tag"}}]}
EOF
    echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
    # Without containerd's image store, `docker load` reads only this list.
    printf '[{"Config":"blobs/sha256/%.64s","RepoTags":["%s"],"Layers":["blobs/sha256/%.64s"]}]\n' \
        "${config#*sha256:}" "$tag" "${layer#*sha256:}" >"$layout/manifest.json"
    settle "$layout"
    write_tar -C "$layout" blobs index.json manifest.json oci-layout \
        >"$2/selftest-slim-${package_of[version]}-${package_of[cpu]}.oci.tar"
}

# With their bill of materials.
make_bare_files() {
    local name suffix=${package_of[version]}-${package_of[cpu]} files=() gcc libstdcxx
    for name in $(printf '%s\n' "${package_of[name]}" selftest-slim | uniq); do
        files+=("$2/$name-$suffix")
        install -m 755 "build/$name" "${files[-1]}"
    done
    gcc=$("${CC:-gcc}" -dumpfullversion -dumpversion)
    libstdcxx=${old_glibc_flags##*/} # the pinned toolkit brings its own, in a folder that is named by its version
    python3 tools/bill_of_materials.py --licences "$1/usr/share/doc/selftest/licences" \
        --glibc "$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)" --libgcc "${libstdcxx:-$gcc}" \
        --libstdc++ "${libstdcxx:-$gcc}" "${files[@]}" >"$2/${package_of[name]}-$suffix.spdx.json"
}

describe_package() {
    package_of[name]=selftest${slim:+-slim}
    package_of[version]=$(build/selftest --version | sed -n '1s/.* //p')
    case $(od -An -j 18 -N 2 -t u2 build/selftest | xargs) in # ELF's e_machine
    62) package_of+=([cpu]=x86_64 [debian_cpu]=amd64) ;;
    183) package_of+=([cpu]=aarch64 [debian_cpu]=arm64) ;;
    *) die "build/selftest is for neither x86-64 nor aarch64" ;;
    esac
}

make_packages() {
    need tar gzip python3
    [ "$(cut -d ' ' -f 1 <<<"${chosen_architectures:-70}")" -ge 70 ] ||
        die "a release has the slim file too, which needs Volta or later: take what is below 70 out of --arch"
    (slim=1 build_targets slim)
    build_targets selftest
    describe_package
    # A fixed date, since a checkout and an archive of the same source must agree.
    export LC_ALL=C TZ=UTC SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-946684800}
    local out=$PWD/build/package kind
    local -A makers=([bare_files]=python3 [image]=tar [tarball]=tar [deb]=dpkg-deb [rpm]=rpmbuild) jobs=()
    rm -rf "$out"
    mkdir -p "$out/stage"
    stage_files "$out/stage"
    for kind in "${!makers[@]}"; do
        if command -v "${makers[$kind]}" >/dev/null; then
            "make_$kind" "$out/stage" "$out" &
            jobs[$kind]=$!
        else
            say "making no $kind, for lack of ${makers[$kind]}"
        fi
    done
    for kind in "${!jobs[@]}"; do
        wait "${jobs[$kind]}" || die "cannot make the ${kind/_/ }"
    done
    rm -rf "$out/stage"
    (cd "$out" && sha256sum -- selftest* >SHA256SUMS)
    say "wrote $(cd "$out" && echo *) in build/package"
}
