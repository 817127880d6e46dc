//! One counter's history from its stored samples. It starts again when its node reboots, and
//! several series may show it, side by side or one after another.

/// Unix seconds and value, oldest first.
pub type Samples = Vec<(f64, f64)>;

/// Two targets for one node are a scrape apart, so only a fall below this share is a new start.
pub const FALL: f64 = 0.9;
/// No node reboots faster.
const SHORTEST_BREAK: f64 = 20.0;

/// A time in which the counter did not start again.
#[derive(Clone, Debug)]
pub struct Life {
    from: f64,
    to: f64,
    pub first: f64,
    pub last: f64,
    /// Which series show it.
    shown_by: Vec<usize>,
}

/// Each series has parts that are added up. The answer is in the order of time.
pub fn lives<'a>(series: impl IntoIterator<Item = &'a Vec<Samples>>) -> Vec<Life> {
    let each = series.into_iter().enumerate();
    let mut pieces = Vec::from_iter(each.flat_map(|(index, parts)| of_one_series(index, parts)));
    pieces.sort_by(|a, b| a.from.total_cmp(&b.from));
    pieces.dedup_by(|next, life| {
        let has_fallen = next.from > life.to + SHORTEST_BREAK && next.first < life.last * FALL;
        let is_the_same = !has_fallen && !life.shown_by.contains(&next.shown_by[0]);
        if is_the_same {
            (life.to, life.last) = (life.to.max(next.to), life.last.max(next.last));
            life.shown_by.append(&mut next.shown_by);
        }
        is_the_same
    });
    pieces
}

/// When one part falls all have started again, even one that has already passed its old value.
fn of_one_series(index: usize, parts: &[Samples]) -> Vec<Life> {
    let pairs = parts.iter().flat_map(|part| part.windows(2));
    let falls = pairs
        .filter(|pair| pair[1].1 < pair[0].1)
        .map(|pair| pair[1].0);
    let mut bounds = Vec::from_iter(falls.chain([f64::MIN, f64::MAX]));
    bounds.sort_by(f64::total_cmp);
    let between = |bounds: &[f64]| {
        let of_part = |part: &Samples| {
            let [start, end] =
                [0, 1].map(|side| part.partition_point(|&(at, _)| at < bounds[side]));
            let (&(from, first), &(to, last)) =
                part[start..end].first().zip(part[start..end].last())?;
            let shown_by = vec![index];
            Some(Life {
                from,
                to,
                first,
                last,
                shown_by,
            })
        };
        parts.iter().filter_map(of_part).reduce(|a, b| Life {
            from: a.from.min(b.from),
            to: a.to.max(b.to),
            first: a.first + b.first,
            last: a.last + b.last,
            shown_by: a.shown_by,
        })
    };
    bounds.windows(2).filter_map(between).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(series: &[Vec<Samples>]) -> Vec<(f64, f64)> {
        Vec::from_iter(lives(series).iter().map(|life| (life.first, life.last)))
    }

    #[test]
    fn a_part_that_hides_its_restart_is_counted() {
        let fell = vec![(0.0, 10.0), (1.0, 90.0), (2.0, 5.0)];
        let hid = vec![(0.0, 1.0), (1.0, 2.0), (2.0, 3.0)];
        assert_eq!(ends(&[vec![fell, hid]]), [(11.0, 92.0), (8.0, 8.0)]);
    }

    #[test]
    fn a_new_label_is_a_new_life_only_after_a_reboot() {
        let before = || vec![vec![(0.0, 900.0), (60.0, 960.0)]];
        let same_boot = vec![vec![(600.0, 1_500.0)]];
        assert_eq!(ends(&[same_boot, before()]), [(900.0, 1_500.0)]);
        let rebooted = vec![vec![(600.0, 5.0), (660.0, 65.0)]];
        assert_eq!(ends(&[rebooted, before()]), [(900.0, 960.0), (5.0, 65.0)]);
    }

    #[test]
    fn a_scrape_and_a_push_count_once_though_one_missed_the_last_boot() {
        let scraped = vec![vec![(10.0, 900.0), (600.0, 5.0), (660.0, 65.0)]];
        let pushed = vec![vec![(620.0, 25.0), (680.0, 85.0)]];
        assert_eq!(ends(&[pushed, scraped]), [(900.0, 900.0), (5.0, 85.0)]);
    }
}
