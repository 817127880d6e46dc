# shellcheck shell=bash disable=SC2034,SC2154
# The suites of tests/run, in the order in which they run. This file sets variables for tests/run,
# and uses its `target` and `ignored`.

suites=()
declare -A tier_of=() turn_of=() needs_of=() description_of=()

# suite NAME TIER TURN NEEDS DESCRIPTION, followed by a function suite_NAME that runs it.
#   TIER   "quick" suites run by default, and "full" suites with --all.
#   TURN   "first" suites run before the long builds start, and "shared" suites beside those builds.
#          "alone" suites wait for the builds to end, because they measure CPU time or use a build.
#   NEEDS  Programs, paths in /sys, and "root". tests/install.sh knows each program's package.
suite() {
    suites+=("$1")
    tier_of[$1]=$2 turn_of[$1]=$3 needs_of[$1]=$4 description_of[$1]=$5
}

declare -A build_for=([collector]=collector [packages]=packages [systemd]=packages)
build_collector() { tests/collector/build "$target/collector"; }
build_stores() { tests/stores/build "$target/stores"; }
build_packages() { packaging/build; }

slurm="root slurmd munged prometheus"
guest="$slurm qemu-system-x86_64 cpio /bin/busybox"
packaging="dpkg-deb rpmbuild cpio micromamba promtool"

suite lint quick first "" "cargo fmt and clippy"
suite_lint() {
    cargo fmt --check
    cargo clippy --locked --all-targets -- -D warnings
}

suite cargo-test quick first "" "The tests that need only Rust, with the golden replays"
suite_cargo_test() { cargo test --locked; }

suite accuracy quick shared "" "The split of energy between jobs, on a simulated node"
suite_accuracy() { cargo test --locked --bench accuracy; }

suite prometheus quick shared "prometheus promtool" "Scrapes and documented queries on a real Prometheus, also over TLS"
suite_prometheus() { ignored system::exposition system::protected; }

suite lint-other full shared "shellcheck yamllint cargo-deny" "Lint of scripts, YAML, fuzz targets and the release's features, and licences"
suite_lint_other() {
    cargo clippy --locked -- -D warnings
    cargo fmt --check --manifest-path fuzz/Cargo.toml
    cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir "$target" -- -D warnings
    local library
    for library in tests/nvml/library.rs tests/resctrl/syscall.rs; do
        rustfmt --check --edition 2024 $library
        clippy-driver --edition 2024 --crate-type cdylib --emit metadata --out-dir "$target" -D warnings $library
    done
    shellcheck .ci/run fuzz/run packaging/build packaging/hooks/* packaging/slurm/* tests/run tests/*.sh tests/{collector,stores}/build tests/lab/*
    yamllint --strict alerts compose.yml deploy dashboards/.lint tests/collector
    cargo deny --locked check licenses bans sources
}

suite year full shared "" "The ledger through a simulated year"
suite_year() { ignored ledger::year::; }

suite bills full shared "prometheus promtool" "job and report on made-up histories in a real Prometheus"
suite_bills() { ignored system::bills::; }

suite install full shared "git docker-compose promtool npm" "cargo install, the packed crate, and the container files"
suite_install() {
    npx --yes --ignore-scripts dockerfile-utils@0.16.3 lint packaging/Containerfile
    ignored system::cargo_install system::containers
}

suite alerts full shared "prometheus promtool amtool" "The rules under promtool, Prometheus and Alertmanager"
suite_alerts() { ignored system::alerts; }

suite dashboards full shared "prometheus npm" "The dashboards' queries on a real Prometheus, and their JSON against Grafana's types"
suite_dashboards() {
    npm ci --silent --ignore-scripts --prefix tests/dashboard-schema
    ignored system::dashboards
}

suite browser full shared chromium "The status pages in Chromium"
suite_browser() { ignored system::browser; }

suite node-states full shared "$slurm slurmrestd" "The alerts, as a real Slurm's nodes are drained and powered down"
suite_node_states() { ignored system::node_states; }

suite slurm quick alone "$slurm" "Real Slurm jobs on this kernel's cgroups, scraped by Prometheus"
suite_slurm() { ignored system::slurm --skip jobacct_gather_linux; }

suite slurm-linux full alone "$slurm" "The same under jobacct_gather/linux"
suite_slurm_linux() { ignored system::slurm::under_jobacct_gather_linux; }

suite slurm-billing full alone "$slurm slurmdbd mariadbd mariadb mariadb-install-db" "From sbatch to job and report on a real Slurm, and PrivateData"
suite_slurm_billing() { ignored system::billing_on_slurm system::private_data; }

suite slurm-gpus full alone "$slurm" "The prolog and the epilog on a real Slurm, with stand-in GPUs as GRES"
suite_slurm_gpus() { ignored system::gpus_on_slurm; }

suite slurm-v2 full alone "$guest" "Real Slurm jobs on cgroup v2, in a QEMU guest"
suite_slurm_v2() { ignored --in-guest system::slurm --skip jobacct_gather_linux; }

suite syscalls full alone strace "The number of system calls in a sample"
suite_syscalls() { ignored effort::; }

suite collector full alone "prometheus go" "Pushes to a real OpenTelemetry Collector"
suite_collector() { ignored system::collector; }

suite kernel full alone root "Real cgroups v1 and v2, kill -9, full disks, and dropping privileges"
suite_kernel() { ignored system::kernel system::privileges; }

suite perf full alone "root /sys/bus/event_source/devices/msr" "Real perf counters, with the TSC standing in for APERF"
suite_perf() { ignored system::perf; }

suite check-split full alone "" "check-split with its real loads, on simulated meters and resctrl"
suite_check_split() { ignored system::check_split; }

suite packages full alone "$packaging" "The contents of the .deb and the .rpm, and glibc 2.28"
suite_packages() { ignored system::packages; }

suite systemd full alone "$packaging $guest systemd-analyze dbus-daemon ps" "The packages under a real systemd and Slurm, in a QEMU guest"
suite_systemd() { ignored --in-systemd-guest system::installed; }
