//! Reads a period from one or several histories, and closes or reopens it in one.
//!
//! The history counts in quarter hours, so a period's ends are rounded down to those. Periods that
//! meet therefore still add up. A period that lasts until now includes the present quarter hour.

use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};

use super::grouping::RowMaker;
use super::{HistoryFiles, SOURCE, location};
use crate::history::{BillingTerms, HistoryReader, Owner, Statement, rows_due_until};
use crate::model::readable::{count, date, first_few};
use crate::model::{Assumptions, MeterKind, Slot, UnixMicros};
use crate::query::caveats::TOLERATED_SHARE;
use crate::query::period_usage::{
    ClosedReport, DataCoverage, Grouping, OwnerFilter, PeriodCorrection, PeriodRequest,
    PeriodTotals, PeriodUsage,
};
use crate::query::source::PeriodSource;
use crate::query::time_range::TimeRange;

impl PeriodSource for HistoryFiles {
    fn period_usage(
        &self,
        request: &PeriodRequest,
        _: &mut dyn FnMut(usize, usize),
    ) -> Result<PeriodUsage> {
        let (histories, slots) = (self.open()?, slots_of(request)?);
        let mut usage = PeriodUsage {
            source: SOURCE,
            location: location(&histories),
            cluster: cluster_names(&histories),
            period: TimeRange {
                from: slots.start.seconds().start,
                to: slots.end.seconds().start.min(request.now),
            },
            whole_node: request.whole_node,
            assumptions: request.assumptions.clone(),
            totals: PeriodTotals {
                is_exact: true,
                ..PeriodTotals::default()
            },
            ..PeriodUsage::default()
        };
        let mut closed_in = 0;
        for (index, history) in histories.iter().enumerate() {
            self.check_size(history, request)?;
            let closed = history.closed_statement(&slots)?;
            let is_closed = closed.is_some();
            let mut statement = match closed {
                Some(statement) => statement,
                None => {
                    usage.warnings.extend(history.nearly_closed(&slots, now(request))?.map(|closed| {
                        format!("The closed period {closed} begins or ends at another hour than this one, so this report has neither stored figures nor corrections. Use the time zone in which it was closed, by setting TZ.")
                    }));
                    history.present_statement(&slots, terms_of(request, &slots), now(request))?
                }
            };
            if self.limits.hides_nodes {
                statement.figures.coverage.hide_node_names();
            }
            // Spreading changes no stored figure, so it can also be asked for afterwards.
            let is_spread = statement.terms.spread_overhead || request.spread_overhead;
            let terms = (
                statement.terms.whole_node,
                is_spread,
                &statement.terms.assumptions,
            );
            ensure!(
                index == 0
                    || terms == (usage.whole_node, usage.spread_overhead, &usage.assumptions),
                "the period was closed with other assumptions in some of these histories, so their costs cannot be added up. Report on each by itself"
            );
            (usage.whole_node, usage.spread_overhead, usage.assumptions) =
                (terms.0, terms.1, terms.2.clone());
            closed_in += usize::from(is_closed);
            usage.closed = (closed_in == histories.len()).then(|| ClosedReport {
                at: statement.created,
                jobwatt_version: statement.jobwatt_version.clone(),
            });
            add_statement(&mut usage, history, statement, is_closed, request)?;
        }
        usage
            .warnings
            .extend(unknown_names(&histories, &request.filter));
        let due_until = rows_due_until(now(request));
        if due_until < slots.end.start() {
            usage.warnings.push(format!("The period has not ended, or has only just ended. Running jobs and the nodes' own energy are complete only until {}.", date(due_until.seconds())));
        }
        if has_other_terms_than_given(&usage, request) {
            usage.warnings.push("The period is closed, so these are the figures that were stored, by the assumptions of that time and not by those that you gave. If those were wrong, give --reopen.".into());
        }
        ensure_has_energy(&usage)?;
        if self.limits.visible.is_some() {
            // These are sums over everybody's jobs.
            let of_jobs = std::mem::take(&mut usage.totals.consumers).remove("jobs");
            if usage.totals.joules_without_owner
                > of_jobs.unwrap_or_default().joules * TOLERATED_SHARE
            {
                usage.warnings.push("Some jobs of this period have no known owner. If any is yours, it is left out.".into());
            }
            (usage.totals.joules_without_owner, usage.is_restricted) = (0.0, true);
        }
        Ok(usage)
    }
}

impl HistoryFiles {
    /// Stores the period's figures, unless it is closed already.
    pub fn close(&self, request: &PeriodRequest) -> Result<()> {
        let (history, slots) = (self.open_only_one()?, slots_of(request)?);
        if let Some(Statement { terms, .. }) = history.closed_statement(&slots)? {
            ensure!(
                (terms.whole_node, terms.spread_overhead, &terms.assumptions)
                    == (
                        request.whole_node,
                        request.spread_overhead,
                        &request.assumptions
                    ),
                "the period is closed already, with other assumptions. To see its bill, leave out --close. To close it anew, first give --reopen instead"
            );
            return Ok(());
        }
        let seconds = Slot::seconds_of(&slots);
        ensure!(
            slots.end.start() <= rows_due_until(now(request)),
            "a period can be closed once it has been over for two minutes, so that its last rows have arrived. Give an earlier --to"
        );
        history.check_can_close(&slots)?;
        for (flag, table) in [
            ("price", &request.rates.price),
            ("carbon-intensity", &request.rates.carbon),
        ] {
            if let Some(gap) = table
                .iter()
                .flat_map(|table| table.gaps(seconds.clone()))
                .next()
            {
                let [from, to] = [gap.start, gap.end].map(|time| date(time as f64));
                bail!(
                    "the file of --{flag} has no value from {from} to {to}, so the period was not closed. Complete the file"
                );
            }
        }
        let statement =
            history.present_statement(&slots, terms_of(request, &slots), now(request))?;
        let mut usage = PeriodUsage {
            location: location([&history]),
            period: request.period,
            whole_node: request.whole_node,
            ..PeriodUsage::default()
        };
        let by_owner = PeriodRequest {
            by: vec![Grouping::Account],
            ..request.clone()
        };
        add_statement(&mut usage, &history, statement.clone(), false, &by_owner)?;
        ensure_has_energy(&usage)?;
        Ok(history.close(&slots, &statement, now(request))?)
    }

    pub fn reopen(&self, request: &PeriodRequest) -> Result<()> {
        Ok(self.open_only_one()?.reopen(&slots_of(request)?)?)
    }

    /// Refuses a report on too many jobs, before the work of making it.
    fn check_size(&self, history: &HistoryReader, request: &PeriodRequest) -> Result<()> {
        if self.limits.most_jobs.is_none() {
            return Ok(());
        }
        let (slots, is_by_job) = (slots_of(request)?, request.by.contains(&Grouping::Job));
        let (mut all, mut lines, mut checked) = (0, 0, Ok(()));
        history.each_run_in(slots.start.start()..slots.end.start(), |run| {
            let is_wanted = (history.owner(run.owner)).is_some_and(|it| request.filter.allows(it));
            (all, lines) = (all + 1, lines + usize::from(is_by_job && is_wanted));
            checked = (self.limits.check_count(all, |most| most.in_a_report))
                .and(self.limits.check_count(lines, |most| most.with_a_line));
            checked.is_ok()
        })?;
        Ok(checked?)
    }

    fn open_only_one(&self) -> Result<HistoryReader> {
        let [history] = <[_; 1]>::try_from(self.open()?).map_err(|_| {
            anyhow!("a period is closed in one history at a time. Give one --history.file")
        })?;
        Ok(history)
    }
}

fn now(request: &PeriodRequest) -> UnixMicros {
    UnixMicros::from_secs(request.now as u64)
}

fn slots_of(request: &PeriodRequest) -> Result<Range<Slot>> {
    let TimeRange { from, to } = request.period;
    let slots = match to >= request.now {
        true => Slot::containing_second(from)..Slot::containing_second(to).next(),
        false => Slot::containing_second(from)..Slot::containing_second(to),
    };
    ensure!(
        !slots.is_empty(),
        "the history counts in quarter hours, and this period is within one. Give times such as 18:00 and 18:15"
    );
    Ok(slots)
}

fn terms_of(request: &PeriodRequest, slots: &Range<Slot>) -> BillingTerms {
    BillingTerms {
        whole_node: request.whole_node,
        spread_overhead: request.spread_overhead,
        assumptions: request.assumptions.clone(),
        rates: (request.rates).within(Slot::seconds_of(slots)),
    }
}

/// Whether the user gave terms, and a closed period has others.
fn has_other_terms_than_given(usage: &PeriodUsage, request: &PeriodRequest) -> bool {
    let has_given_assumptions =
        !request.has_site_assumptions && request.assumptions != Assumptions::default();
    let are_others = usage.assumptions != request.assumptions && !request.has_site_assumptions;
    (request.whole_node || has_given_assumptions)
        && (usage.whole_node != request.whole_node || are_others)
}

/// The warning for names in the filter that no job has ever had, which are probably mistyped.
pub(super) fn unknown_names(histories: &[HistoryReader], filter: &OwnerFilter) -> Option<String> {
    let unknown = |names: &[String], field: fn(&Owner) -> &str| {
        let is_known = |name: &str| {
            histories
                .iter()
                .flat_map(HistoryReader::owners)
                .any(|owner| field(owner) == name)
        };
        Vec::from_iter(names.iter().filter(|name| !is_known(name)).cloned())
    };
    let names = [
        unknown(&filter.accounts, |owner| &owner.account),
        unknown(&filter.users, |owner| &owner.user),
        unknown(&filter.partitions, |owner| &owner.partition),
    ];
    let names = first_few(names.concat());
    (!names.is_empty()).then(|| {
        format!("The history has no job that you may see with an account, user or partition called {names}. Check the spelling.")
    })
}

fn cluster_names(histories: &[HistoryReader]) -> Option<String> {
    match histories {
        [history] => history.cluster().map(String::from),
        _ => Some(
            Vec::from_iter(
                histories
                    .iter()
                    .map(|it| it.cluster().unwrap_or("(no name)")),
            )
            .join(", "),
        ),
    }
}

fn add_statement(
    usage: &mut PeriodUsage,
    history: &HistoryReader,
    statement: Statement,
    is_closed: bool,
    request: &PeriodRequest,
) -> Result<()> {
    let Statement {
        terms,
        figures,
        corrections,
        ..
    } = statement;
    let rows = RowMaker {
        history,
        request,
        whole_node: terms.whole_node,
        spread_overhead: usage.spread_overhead,
    };
    let (slots, is_wanted) = (slots_of(request)?, |payer| rows.is_wanted(payer));
    let jobs = match (request.by.contains(&Grouping::Job), is_closed) {
        (false, _) => None,
        (true, true) => Some(history.closed_jobs(&slots, &is_wanted)?),
        (true, false) => Some(history.job_figures(&slots, &terms, now(request), &is_wanted)?),
    };
    rows.add_period(&mut usage.totals, &figures, jobs);
    for correction in corrections {
        let rows = RowMaker {
            whole_node: correction.whole_node,
            ..rows
        };
        usage.corrections.push(PeriodCorrection {
            period: TimeRange {
                from: correction.period.start,
                to: correction.period.end,
            },
            totals: rows.of_correction(&correction.payers),
            assumptions: correction.assumptions,
        });
    }
    for meter in figures.meters {
        let kind = MeterKind::ALL.into_iter().find(|kind| kind.name() == meter);
        usage
            .totals
            .meter_kinds
            .insert(kind.unwrap_or(MeterKind::Rapl));
        usage
            .coverage
            .rapl_domains
            .extend(kind.is_none().then_some(meter));
    }
    let (coverage, found): (&mut DataCoverage, _) = (&mut usage.coverage, figures.coverage);
    coverage.node_seconds += found.node_seconds;
    coverage.down_seconds += found.down_seconds;
    for (node, seconds) in found.unmeasured_seconds {
        *coverage.unmeasured_seconds.entry(node).or_default() += seconds;
    }
    coverage.add_gaps(found.gaps.into_iter().map(|gap| TimeRange {
        from: gap.start,
        to: gap.end,
    }));
    if !found.lost_entries.is_empty() {
        let lost = found
            .lost_entries
            .values()
            .fold(0_u64, |sum, &lost| sum.saturating_add(lost));
        let (lost, nodes) = (
            count(lost as usize, "line"),
            first_few(found.lost_entries.keys()),
        );
        usage.warnings.push(format!("The journals of {nodes} lost {lost} before they could be collected, so some energy is missing for good."));
    }
    Ok(())
}

fn ensure_has_energy(usage: &PeriodUsage) -> Result<()> {
    let [from, to] = [usage.period.from, usage.period.to].map(|time| date(time as f64));
    let (kinds, location) = (&usage.totals.meter_kinds, &usage.location);
    // A period in which every node was off must still be closed, and may hold corrections.
    let was_watched = usage.coverage.gaps.is_empty()
        && usage.coverage.node_seconds == 0.0
        && usage.period.to % Slot::SECONDS == 0;
    ensure!(
        was_watched || !usage.totals.consumers.is_empty() || !usage.corrections.is_empty(),
        "the history at {location} has no node's energy from {from} to {to}. Without --from, the period is last month: for this month so far, give it as --from YYYY-MM. Nodes add to the history at each quarter hour and when a job ends, and the cluster role's status page says if they cannot be collected"
    );
    ensure!(
        !usage.whole_node || was_watched || kinds.contains(&MeterKind::Platform),
        "no node had a whole-node meter from {from} to {to}. Run `jobwatt doctor` on one, or leave out --whole-node"
    );
    Ok(())
}
