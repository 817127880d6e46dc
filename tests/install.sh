# shellcheck shell=bash disable=SC2154
# Installs what the suites of tests/run need. It uses the variables of tests/run and tests/suites.sh.

# The Debian packages for each program.
declare -A package_of=(
    [slurmd]=slurm-wlm [munged]=munge [prometheus]=prometheus [promtool]=prometheus
    [slurmrestd]="slurmrestd slurm-wlm-jwt-plugin" [amtool]=prometheus-alertmanager
    [victoria-metrics]=victoria-metrics
    [slurmdbd]=slurmdbd [mariadbd]=mariadb-server-core [mariadb]=mariadb-client-core
    [chromium]="chromium fonts-dejavu-core" [npm]=npm [git]=git [shellcheck]=shellcheck [yamllint]=yamllint
    [strace]=strace [qemu-system-x86_64]=qemu-system-x86 [cpio]=cpio [/bin/busybox]=busybox-static
    [rpmbuild]=rpm [docker-compose]=docker-compose [systemd-analyze]=systemd [dbus-daemon]=dbus [ps]=procps
)
# These come from conda-forge into target/tools, because Debian 12 lacks them or has too old a release.
declare -A conda_package_of=([cargo-deny]=cargo-deny=0.19 [go]=go-nocgo)

have() { type -P "$@" >/dev/null; }

install_debian_packages() (
    heading "Installing $*"
    # The tests start their own daemons on loopback, so the packages must not start theirs.
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod 755 /usr/sbin/policy-rc.d
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
)

# install_needs SUITE...
install_needs() {
    local name need packages=() conda_packages=() has_guest=false
    if ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
        rustup component add rustfmt clippy
    fi
    for need in $(for name; do echo "${needs_of[$name]}"; done | xargs -n1 | sort -u); do
        [[ $need != qemu-* ]] || has_guest=true
        if ! have "$need"; then
            read -ra packages <<<"${packages[*]} ${package_of[$need]:-}"
            read -ra conda_packages <<<"${conda_packages[*]} ${conda_package_of[$need]:-}"
        fi
    done
    if ((EUID == 0)) && have apt-get; then
        if ((${#packages[@]} > 0)); then
            install_debian_packages "${packages[@]}"
        elif $has_guest && ! apt-cache show linux-image-amd64 >/dev/null 2>&1; then
            # The guest's kernel is downloaded through apt.
            apt-get update -qq
        fi
    fi
    if ((${#conda_packages[@]} > 0)) && have micromamba; then
        local verb=create
        [[ ! -d $target/tools/conda-meta ]] || verb=install
        micromamba "$verb" --yes --quiet --prefix "$target/tools" --override-channels --channel conda-forge "${conda_packages[@]}"
    fi
}
