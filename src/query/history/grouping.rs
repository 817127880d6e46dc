//! Makes a bill's rows out of one history's figures, which are by *payer*: each user, account,
//! partition and QOS together, or a consumer other than jobs. It filters and groups the payers, and
//! can spread the *overhead*, the energy of those other consumers, over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::history::{HistoryReader, JobFiguresInPeriod, Payer, PayerFigures, PeriodFigures};
use crate::model::Consumer;
use crate::query::caveats::Caveat;
use crate::query::period_usage::{
    BilledEnergy, BilledJob, Grouping, OwnerUsage, PeriodRequest, PeriodTotals, RowKey,
};

#[derive(Clone, Copy)]
pub struct RowMaker<'a> {
    pub history: &'a HistoryReader,
    pub request: &'a PeriodRequest,
    pub whole_node: bool,
    pub spread_overhead: bool,
}

impl RowMaker<'_> {
    /// Whether the payer's jobs pass the request's filter, and may be shown.
    pub fn is_wanted(&self, payer: Payer) -> bool {
        let filter = &self.request.filter;
        match self.history.owner(payer) {
            Some(owner) => filter.allows(owner),
            None => filter.is_empty() && self.history.may_show(payer),
        }
    }

    /// `jobs` are those of the wanted payers, if each job is to have a row.
    pub fn add_period(
        &self,
        totals: &mut PeriodTotals,
        figures: &PeriodFigures,
        jobs: Option<Vec<JobFiguresInPeriod>>,
    ) {
        let overhead = self.add_consumers(totals, &figures.payers);
        let of_jobs =
            || (figures.payers.iter()).filter(|(payer, _)| payer.consumer() == Consumer::Jobs);
        let mut spreaders = HashMap::new();
        let mut spreader = Spreader::new(
            overhead,
            of_jobs().map(|(_, it)| self.microjoules(it)).sum(),
        );
        // Where no job used any energy, there is nothing to spread the overhead by.
        let is_spread = self.spread_overhead && spreader.all_weight > 0;
        for (&payer, figures) in of_jobs() {
            let share = is_spread.then(|| spreader.next_share(self.microjoules(figures)));
            let joules = self.energy(figures).unwrap_or_default().joules;
            let is_hidden_owner = payer != Payer::UNKNOWN_OWNER && !self.history.may_show(payer);
            if self.key(payer).is_none() && !is_hidden_owner {
                totals.joules_without_owner += joules;
            }
            match (self.is_wanted(payer), &jobs) {
                (false, _) => {}
                (true, None) => self.add_to_row(
                    totals.owners.entry(self.key(payer)).or_default(),
                    figures,
                    share,
                ),
                (true, Some(_)) => spreaders.extend(
                    share.map(|share| (payer, Spreader::new(share, self.microjoules(figures)))),
                ),
            }
        }
        if self.spread_overhead && !is_spread {
            self.add_consumers_to(&mut totals.not_spread, &figures.payers);
        }
        let Some(jobs) = jobs else {
            return self.count_shared_jobs(totals, figures);
        };
        for job in jobs {
            let share = (spreaders.get_mut(&job.payer))
                .map(|it| it.next_share(self.microjoules(&job.figures)));
            let key = RowKey {
                job: Some(Box::new(BilledJob {
                    id: job.job_id,
                    start: job.start,
                    end: job.has_ended.then_some(job.last_seen),
                    sacct_id: job.sacct_id,
                })),
                ..self.names(job.payer)
            };
            self.add_to_row(
                totals.owners.entry(Some(key)).or_default(),
                &job.figures,
                share,
            );
        }
    }

    /// A correction has no rows for single jobs, and its overhead is not spread.
    pub fn of_correction(&self, payers: &BTreeMap<Payer, PayerFigures>) -> PeriodTotals {
        let mut totals = PeriodTotals::default();
        for (&payer, figures) in payers.iter().filter(|(payer, _)| self.is_wanted(**payer)) {
            let energy = self.billed(figures);
            match payer.consumer() {
                Consumer::Jobs => {
                    *(totals.owners.entry(self.key(payer)).or_default().energy)
                        .get_or_insert_default() += energy
                }
                other => *totals.consumers.entry(other.name().into()).or_default() += energy,
            }
        }
        totals
    }

    /// Adds every consumer's energy, and returns the overhead.
    fn add_consumers(
        &self,
        totals: &mut PeriodTotals,
        payers: &BTreeMap<Payer, PayerFigures>,
    ) -> BilledEnergy {
        self.add_consumers_to(&mut totals.consumers, payers);
        let others = payers
            .iter()
            .filter(|(payer, _)| payer.consumer() != Consumer::Jobs);
        BilledEnergy::sum(others.filter_map(|(_, figures)| self.energy(figures)))
    }

    fn add_consumers_to(
        &self,
        consumers: &mut BTreeMap<String, BilledEnergy>,
        payers: &BTreeMap<Payer, PayerFigures>,
    ) {
        for (payer, figures) in payers {
            if let Some(energy) = self.energy(figures) {
                *consumers.entry(payer.consumer().name().into()).or_default() += energy;
            }
        }
    }

    fn count_shared_jobs(&self, totals: &mut PeriodTotals, figures: &PeriodFigures) {
        for payers in &figures.shared_jobs {
            let wanted = payers.iter().filter(|&&payer| self.is_wanted(payer));
            for key in BTreeSet::from_iter(wanted.map(|&payer| self.key(payer))) {
                totals.owners.entry(key).or_default().jobs += 1;
            }
        }
    }

    fn add_to_row(
        &self,
        row: &mut OwnerUsage,
        figures: &PayerFigures,
        overhead: Option<BilledEnergy>,
    ) {
        for (sum, energy) in [
            (&mut row.energy, self.energy(figures)),
            (&mut row.overhead, overhead),
        ] {
            if let Some(energy) = energy {
                *sum.get_or_insert_default() += energy;
            }
        }
        let amounts = &figures.amounts;
        row.jobs += figures.jobs as usize;
        row.node_seconds += figures.node_time.seconds().max(amounts.elapsed.seconds());
        let waste = row.waste.get_or_insert_default();
        waste.joules += amounts.waste.0 as f64 / 1e6;
        waste.unknown_seconds += amounts.waste_unknown.seconds() + amounts.unconfined.seconds();
        let without_meter = amounts.elapsed.seconds() - amounts.whole_node_measured.seconds();
        for (caveat, seconds) in [
            (Caveat::Unreported, figures.unreported.seconds()),
            (Caveat::Unmeasured, amounts.unmeasured.seconds()),
            (Caveat::Estimated, amounts.estimated.seconds()),
            (Caveat::Unconfined, amounts.unconfined.seconds()),
            (
                Caveat::RaplOnly,
                if self.whole_node { without_meter } else { 0.0 },
            ),
            (Caveat::FromRecords, amounts.from_record.seconds()),
        ] {
            row.caveats.add(caveat, seconds);
        }
    }

    fn microjoules(&self, figures: &PayerFigures) -> i128 {
        figures.amounts.microjoules(self.whole_node)
    }

    /// `None` if no node has measured any.
    fn energy(&self, figures: &PayerFigures) -> Option<BilledEnergy> {
        (figures.amounts.rows_with_energy.0 > 0).then(|| self.billed(figures))
    }

    fn billed(&self, figures: &PayerFigures) -> BilledEnergy {
        let microjoules = self.microjoules(figures);
        BilledEnergy {
            joules: microjoules as f64 / 1e6,
            microjoules,
            gpu_joules: figures.amounts.gpu.0 as f64 / 1e6,
            rated: figures.rated,
        }
    }

    /// `None` if the first name that the bill is grouped by is unknown.
    fn key(&self, payer: Payer) -> Option<RowKey> {
        let (names, by) = (self.names(payer), &self.request.by);
        let has_name =
            matches!(by[0], Grouping::Cluster | Grouping::Job) || names.name(by[0]).is_some();
        self.history.owner(payer).and(has_name.then_some(names))
    }

    /// The payer's names that the bill is grouped by. A row for a job has them all.
    fn names(&self, payer: Payer) -> RowKey {
        let by = &self.request.by;
        let owner = self.history.owner(payer);
        let name = |grouping, name: Option<&Arc<str>>| {
            let is_asked_for = by.contains(&grouping) || by.contains(&Grouping::Job);
            name.filter(|name| is_asked_for && !name.is_empty())
                .cloned()
        };
        RowKey {
            cluster: name(Grouping::Cluster, self.history.cluster_name()),
            job: None,
            account: name(Grouping::Account, owner.map(|owner| &owner.account)),
            user: name(Grouping::User, owner.map(|owner| &owner.user)),
            partition: name(Grouping::Partition, owner.map(|owner| &owner.partition)),
            qos: name(Grouping::Qos, owner.map(|owner| &owner.qos)),
        }
    }
}

/// Hands out an amount of energy in proportion to weights, so that the shares add up to it exactly.
struct Spreader {
    whole: BilledEnergy,
    all_weight: i128,
    weight_so_far: i128,
    given: i128,
}

impl Spreader {
    fn new(whole: BilledEnergy, all_weight: i128) -> Self {
        Self {
            whole,
            all_weight,
            weight_so_far: 0,
            given: 0,
        }
    }

    fn next_share(&mut self, weight: i128) -> BilledEnergy {
        self.weight_so_far += weight;
        let of_all = |weight: i128| weight as f64 / self.all_weight.max(1) as f64;
        // The product of two such amounts can overflow 128 bits, so the running sum is rounded.
        let due = match self.weight_so_far == self.all_weight {
            true => self.whole.microjoules,
            false => (self.whole.microjoules as f64 * of_all(self.weight_so_far)) as i128,
        };
        let microjoules = due - std::mem::replace(&mut self.given, due);
        BilledEnergy {
            joules: microjoules as f64 / 1e6,
            microjoules,
            gpu_joules: self.whole.gpu_joules * of_all(weight),
            rated: self.whole.rated.times(of_all(weight)),
        }
    }
}
