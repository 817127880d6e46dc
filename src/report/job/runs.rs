//! A job's runs on one node, from the stored samples of its start, end and measured time.

/// One scrape.
#[derive(Clone, Copy, Debug)]
pub struct Glimpse {
    pub at: f64,
    /// Of the first run since the node booted.
    pub start: f64,
    pub end: Option<f64>,
    pub measured: f64,
}

/// Also says whether a run other than the last was never seen to end, and whether the last was not.
pub fn runs(glimpses: &[Glimpse]) -> (Vec<(f64, f64)>, bool, bool) {
    let (mut runs, mut was_cut_off) = (Vec::<(f64, f64)>::new(), false);
    let mut earlier: Option<Glimpse> = None;
    for &now in glimpses {
        let reached = now.end.unwrap_or(now.at);
        match (earlier, runs.last_mut()) {
            (Some(earlier), Some(run)) if earlier.start == now.start => match earlier.end {
                None => run.1 = reached,
                Some(end) if now.end == Some(end) => {}
                // It came back, and its counters went on.
                Some(end) => runs.push((
                    (reached - (now.measured - earlier.measured)).max(end),
                    reached,
                )),
            },
            _ => {
                was_cut_off |= earlier.is_some_and(|earlier| earlier.end.is_none());
                runs.push((now.start, reached));
            }
        }
        earlier = Some(now);
    }
    (
        runs,
        was_cut_off,
        earlier.is_some_and(|last| last.end.is_none()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_between_two_runs_is_left_out() {
        let glimpses = [
            (10.0, 5.0, None, 5.0),
            (20.0, 5.0, Some(12.0), 7.0),
            (30.0, 5.0, Some(12.0), 7.0),
            (90.0, 5.0, None, 10.0),
            (100.0, 5.0, None, 20.0),
            (200.0, 195.0, Some(199.0), 4.0),
        ];
        let glimpses = glimpses.map(|(at, start, end, measured)| Glimpse {
            at,
            start,
            end,
            measured,
        });
        assert_eq!(
            runs(&glimpses),
            (
                vec![(5.0, 12.0), (87.0, 100.0), (195.0, 199.0)],
                true,
                false
            )
        );
    }
}
