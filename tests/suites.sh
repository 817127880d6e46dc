# shellcheck shell=bash disable=SC2034,SC2154
# The suites of tests/run, in the order in which they run. This file sets variables for tests/run,
# and uses its `target` and `ignored`.

suites=()
declare -A tier_of=() turn_of=() needs_of=() description_of=()

# suite NAME TIER TURN NEEDS DESCRIPTION, followed by a function suite_NAME that runs it.
#   TIER   "quick" suites run by default, and "full" suites with --all. "named" suites run only by name,
#          because CI has no time for them.
#   TURN   "first" suites run before the long builds start, and "shared" suites beside those builds.
#          "alone" suites wait for the builds to end, because they measure CPU time or use a build.
#   NEEDS  Programs, paths in /sys, and "root". tests/install.sh knows each program's package.
suite() {
    suites+=("$1")
    tier_of[$1]=$2 turn_of[$1]=$3 needs_of[$1]=$4 description_of[$1]=$5
}

declare -A build_for=([collector]=collector [packages]=packages [systemd]=packages)
build_collector() { tests/collector/build "$target/collector"; }
build_packages() { packaging/build; }

# Several suites need these two, and each does its work only once.
build_stores() { tests/stores/build "$target/stores"; }
build_renderer() (
    cd tools/grafana || exit
    [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --ignore-scripts
    npm run --silent build
)

stores="prometheus promtool victoria-metrics go"
renderer="npm chromium"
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
    yamllint --strict alerts compose.yml deploy tests/fixtures/agents.test.yml dashboards/.lint tests/collector
    cargo deny --locked check licenses bans sources
}

suite year full shared "" "The ledger through a simulated year"
suite_year() { ignored ledger::year::; }

suite month full shared root "Two histories through a simulated month of crashes, outages and full disks"
suite_month() { ignored history::month::; }

suite bills full shared "$stores" "job and report on made-up histories, in every store"
suite_bills() {
    build_stores
    ignored system::bills:: system::played_history
}

suite bills-everywhere named shared "$stores" "The longest of those histories, in the stores other than Debian's Prometheus"
suite_bills_everywhere() {
    build_stores
    STORES=Prometheus3,DebianVictoriaMetrics,VictoriaMetrics ignored system::bills::properties system::bills::two_days
}

suite install full shared "git docker-compose promtool npm" "cargo install, the packed crate, and the container files"
suite_install() {
    npx --yes --ignore-scripts dockerfile-utils@0.16.3 lint packaging/Containerfile
    ignored system::cargo_install system::containers
}

suite dashboards full shared "$stores $renderer" "The dashboards' source, and what they show in Chromium on every store"
suite_dashboards() {
    build_stores
    build_renderer
    npm run --silent --prefix tools/grafana lint
    npm run --silent --prefix tools/grafana dashboards -- --check
    ignored system::dashboards --skip ::live::
}

suite browser full shared chromium "The status pages and the page of a user's jobs in Chromium"
suite_browser() { ignored system::browser; }

suite node-states full shared "$slurm slurmrestd" "The alerts, as a real Slurm's nodes are drained and powered down"
suite_node_states() { ignored system::node_states; }

suite alerts full alone "$stores amtool" "The rules' cases, the demo's faults and a healthy cluster, on every store"
suite_alerts() {
    build_stores
    ignored system::alerts
}

suite otlp-receiver full alone "$stores" "Pushes to Prometheus 3's own OTLP receiver"
suite_otlp_receiver() {
    build_stores
    ignored system::otlp_receiver --skip ::cluster::
}

suite otlp-outage named alone "$stores" "A cluster that pushes to Prometheus 3, which is killed meanwhile"
suite_otlp_outage() {
    build_stores
    ignored system::otlp_receiver::cluster
}

suite agents named alone "$stores amtool" "Two agents and one VictoriaMetrics, each killed in turn"
suite_agents() {
    build_stores
    ignored system::agents
}

suite dashboards-live named alone "$stores $renderer" "The Job dashboard against job, on the running demo in every store"
suite_dashboards_live() {
    build_stores
    build_renderer
    ignored system::dashboards::live
}

suite slurm quick alone "$slurm" "Real Slurm jobs on this kernel's cgroups, scraped by Prometheus"
suite_slurm() { ignored system::slurm --skip jobacct_gather_linux; }

suite slurm-linux full alone "$slurm" "The same under jobacct_gather/linux"
suite_slurm_linux() { ignored system::slurm::under_jobacct_gather_linux; }

suite slurm-billing full alone "$slurm slurmdbd mariadbd mariadb mariadb-install-db" "From sbatch to job and report on a real Slurm, and PrivateData"
suite_slurm_billing() { ignored system::billing_on_slurm system::history_on_slurm system::private_data; }

suite slurm-users full alone "$slurm slurmdbd mariadbd mariadb mariadb-install-db" "What each user sees of jobs on a real Slurm and MUNGE, and a job's mail"
suite_slurm_users() { ignored system::users_on_slurm system::mail_on_slurm; }

suite slurm-gpus full alone "$slurm" "The prolog and the epilog on a real Slurm, with stand-in GPUs as GRES"
suite_slurm_gpus() { ignored system::gpus_on_slurm; }

suite slurm-v2 full alone "$guest" "Real Slurm jobs on cgroup v2, in a QEMU guest"
suite_slurm_v2() { ignored --in-guest system::slurm --skip jobacct_gather_linux; }

suite syscalls full alone strace "The number of system calls in a sample"
suite_syscalls() { ignored effort::; }

suite collector full alone "prometheus go $renderer" "Pushes to a real OpenTelemetry Collector"
suite_collector() {
    build_renderer
    ignored system::collector
}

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
