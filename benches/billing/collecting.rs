//! Measures a real `jobwatt cluster` on the full history. It first catches up with the day since
//! the history's end, in which Slurm was not polled either. It is then watched for a minute in which
//! only jobs end, and for one in which every node closes a quarter hour.

use std::thread::sleep;
use std::time::{Duration, Instant};

use jobwatt::internals::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cost::{cpu_millis, mebibytes};
use crate::made_past::{DAY, MadePast};
use crate::measure::BillingTargets;
use crate::stand_ins::ClusterStandIns;
use crate::support::exporter::Exporter;

const MINUTE: UnixMicros = UnixMicros::from_secs(60);
const QUARTER_HOUR: UnixMicros = UnixMicros::from_secs(900);
/// The default of `--history.interval`, at which the cluster role adds up the month.
const INTERVAL_SECONDS: f64 = 20.0;
const LONGEST_CATCH_UP: Duration = Duration::from_secs(1_500);

pub fn measure(mut past: MadePast, targets: &mut BillingTargets) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();

    let slot_end = Slot::containing(clock::now().wall).start();
    let mut totals = PastTotals::default();
    // Slurm needs jobs for as long as the measurement may last.
    let served = past.period.end..slot_end + UnixMicros::from_secs(3_600);
    let stand_ins = ClusterStandIns::new(&mut past.cluster, served, |time, cluster| {
        if time == slot_end {
            totals = cluster.totals.clone();
        }
    });
    // The steady minutes begin here, so that the second has the quarter hour's end near its start.
    let outage_end = slot_end - MINUTE - UnixMicros::from_secs(5);
    stand_ins.set_journal_clock(outage_end);
    stand_ins.update_slurm();

    let history = HistoryWriter::open_existing(&past.file).unwrap();
    let began = Instant::now();
    let role = Exporter::start(
        stand_ins
            .cluster_role()
            .arg("--history.file")
            .arg(&past.file),
    );
    let wait_until = |condition: &dyn Fn() -> bool| {
        for second in (1..).take_while(|_| !condition()) {
            assert!(began.elapsed() < LONGEST_CATCH_UP, "{}", role.log());
            sleep(Duration::from_secs(1));
            if second % 10 == 0 {
                stand_ins.update_slurm();
            }
        }
        began.elapsed().as_secs_f64()
    };
    let has_owners = || history.runs_without_owner_since(UnixMicros::ZERO).unwrap() == 0;
    let caught_up = wait_until(&|| stand_ins.is_collected(outage_end) && has_owners());
    let outage = outage_end.since(past.period.end).seconds();
    println!(
        "\nAn outage of {:.1} hours, with {} entries, took {:.0} s of CPU and {:.0} MiB.",
        outage / 3_600.0,
        stand_ins.entries_made_by(outage_end),
        cpu_millis(&role.process) / 1e3,
        mebibytes(&role.process, "VmHWM:"),
    );
    let target = 120.0 * (outage / DAY.seconds()).max(1.0);
    targets.check("Until all have their owners, s", caught_up, target);

    // sacct may still be asked about the outage, which is no part of the steady cost.
    wait_until(&|| (history.owner_question(clock::now().wall).unwrap()).is_none());
    let [quiet, with_rows] = [outage_end, outage_end + MINUTE].map(|start| {
        let (began, cpu) = (Instant::now(), cpu_millis(&role.process));
        for second in 1..=60 {
            sleep((began + Duration::from_secs(second)).saturating_duration_since(Instant::now()));
            stand_ins.set_journal_clock(start + UnixMicros::from_secs(second));
            if second % 10 == 0 {
                stand_ins.update_slurm();
            }
        }
        (cpu_millis(&role.process) - cpu) / 1e3
    });
    // Early in a month, the cluster role has had less to add up than it will have at its end.
    let before = clock::thread_cpu_time();
    history.status(past.period.start).unwrap();
    let adding_up = (clock::thread_cpu_time() - before).seconds();
    println!(
        "CPU: {quiet:.3} s in a quiet minute, {with_rows:.3} s in one with rows, and {adding_up:.3} s to add up a whole month."
    );
    let share = (14.0 * quiet + with_rows) / QUARTER_HOUR.seconds() + adding_up / INTERVAL_SECONDS;
    targets.check("Steady, % of a CPU", 100.0 * share, 2.0);

    wait_until(&|| stand_ins.is_collected(slot_end) && has_owners());
    assert_eq!(role.warnings(), [""; 0]);
    past.check_bill(&(past.period.start..slot_end), &totals);
    println!("Each account is exact after the outage.");
}
