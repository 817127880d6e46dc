//! Who may keep a connection. When all are taken, a newcomer gets one from the address that has
//! the most, so that holding connections open keeps nobody out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use tokio::sync::{Mutex as Queue, Notify};

/// Within the descriptors that the probes leave free.
const MAX_CONNECTIONS: usize = 128;
/// An address with more than these loses one to another address without any grace.
const FAIR_CONNECTIONS: usize = 8;
/// Time for a newcomer's first bytes. With it, 1,280 silent connections a second can be turned over.
pub const FIRST_GRACE: Duration = Duration::from_millis(100);
/// Of answers that their clients have not taken yet, unless these are only a few large ones.
const MAX_UNSENT_BYTES: usize = 6 << 20;
const FEW_ANSWERS: usize = 4;

#[derive(Default)]
pub struct Seats(Mutex<Table>);

#[derive(Default)]
struct Table {
    clients: BTreeMap<IpAddr, Client>,
    last_id: u64,
    extra: usize,
}

#[derive(Default)]
struct Client {
    lanes: Arc<Lanes>,
    entries: Vec<Entry>,
}

/// An address queues here first, so that it has one place at most in a queue for all.
#[derive(Default)]
pub struct Lanes {
    /// For passwords that are new, and for those that are tried again.
    pub passwords: [Queue<()>; 2],
    pub answer: Queue<()>,
}

struct Entry {
    id: u64,
    safe_until: Instant,
    unsent: usize,
    lost: Arc<Notify>,
}

pub struct Seat {
    seats: Arc<Seats>,
    address: IpAddr,
    id: u64,
    lost: Arc<Notify>,
    pub lanes: Arc<Lanes>,
}

impl Seats {
    pub fn with_extra(extra: usize) -> Self {
        Self(Mutex::new(Table {
            extra,
            ..Table::default()
        }))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while every connection that could give way is within its grace.
    pub fn take(self: &Arc<Self>, address: IpAddr, now: Instant) -> Option<Seat> {
        // Any local user can connect from any address of 127.0.0.0/8.
        let address = match address.to_canonical() {
            local if local.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            remote => remote,
        };
        let mut table = self.table();
        if table.entries().count() >= MAX_CONNECTIONS + table.extra {
            let (owner, id) = table.next_to_give_way(address, now)?;
            table.remove(owner, id);
        }
        table.last_id += 1;
        let (id, lost) = (table.last_id, Arc::new(Notify::new()));
        let client = table.clients.entry(address).or_default();
        client.entries.push(Entry {
            id,
            safe_until: now + FIRST_GRACE,
            unsent: 0,
            lost: lost.clone(),
        });
        Some(Seat {
            seats: self.clone(),
            address,
            id,
            lost,
            lanes: client.lanes.clone(),
        })
    }
}

impl Table {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.clients.values().flat_map(|client| &client.entries)
    }

    fn next_to_give_way(&self, newcomer: IpAddr, now: Instant) -> Option<(IpAddr, u64)> {
        let stalest = self.clients.iter().filter_map(|(&address, client)| {
            let entry = client.entries.iter().min_by_key(|entry| entry.safe_until)?;
            Some((
                client.entries.len(),
                Reverse(entry.safe_until),
                address,
                entry.id,
            ))
        });
        let (count, Reverse(safe_until), address, id) = stalest.max()?;
        let is_greedy = count > FAIR_CONNECTIONS && address != newcomer;
        (is_greedy || safe_until <= now).then_some((address, id))
    }

    /// The stalest reader of the address that has the most waiting, if too much is.
    fn slowest_reader(&self, spared: u64) -> Option<(IpAddr, u64)> {
        let unsent = || {
            self.entries()
                .map(|entry| entry.unsent)
                .filter(|&bytes| bytes > 0)
        };
        if unsent().count() <= FEW_ANSWERS || unsent().sum::<usize>() <= MAX_UNSENT_BYTES {
            return None;
        }
        let stalest = self.clients.iter().filter_map(|(&address, client)| {
            let readers = client
                .entries
                .iter()
                .filter(|entry| entry.unsent > 0 && entry.id != spared);
            let bytes: usize = readers.clone().map(|entry| entry.unsent).sum();
            let entry = readers.min_by_key(|entry| entry.safe_until)?;
            Some((bytes, Reverse(entry.safe_until), address, entry.id))
        });
        stalest.max().map(|(_, _, address, id)| (address, id))
    }

    fn remove(&mut self, address: IpAddr, id: u64) {
        let Some(client) = self.clients.get_mut(&address) else {
            return;
        };
        for entry in client.entries.extract_if(.., |entry| entry.id == id) {
            entry.lost.notify_one();
        }
        if client.entries.is_empty() {
            self.clients.remove(&address);
        }
    }
}

impl Seat {
    /// Returns once the connection must give way.
    pub async fn lost(&self) {
        self.lost.notified().await;
    }

    fn change(&self, change: impl FnOnce(&mut Entry)) {
        let mut table = self.seats.table();
        let entries = table
            .clients
            .get_mut(&self.address)
            .map(|client| &mut client.entries);
        entries
            .into_iter()
            .flatten()
            .find(|entry| entry.id == self.id)
            .map(change);
    }

    /// In the place of whatever grace it had left.
    pub fn grant(&self, grace: Duration) {
        self.change(|entry| entry.safe_until = Instant::now() + grace);
    }

    /// Counts an answer for as long as it is in memory, and cuts off others to make room for it.
    pub fn hold(self: &Arc<Self>, body: Vec<u8>) -> Bytes {
        self.change(|entry| entry.unsent += body.len());
        let mut table = self.seats.table();
        while let Some((address, id)) = table.slowest_reader(self.id) {
            table.remove(address, id);
        }
        Bytes::from_owner(Held(body, self.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.table().remove(self.address, self.id);
    }
}

struct Held(Vec<u8>, Arc<Seat>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.1.change(|entry| entry.unsent -= self.0.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRAPER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

    fn local(number: usize) -> IpAddr {
        Ipv4Addr::new(127, 0, 0, number as u8).into()
    }

    fn is_kept(seat: &Seat) -> bool {
        seat.seats
            .table()
            .entries()
            .any(|entry| entry.id == seat.id)
    }

    #[test]
    fn a_crowd_from_one_machine_gives_way_to_another_at_once_and_to_its_own_after_a_grace() {
        let (seats, now) = (Arc::<Seats>::default(), Instant::now());
        let crowd =
            Vec::from_iter((0..MAX_CONNECTIONS).map(|n| seats.take(local(n), now).unwrap()));
        assert!(seats.take(local(200), now).is_none());
        let scraper = seats.take(SCRAPER, now).unwrap();
        assert!(!is_kept(&crowd[0]) && is_kept(&crowd[1]));

        let at = |round: usize| now + FIRST_GRACE * round as u32;
        let later = Vec::from_iter((1..1_000).map(|n| seats.take(local(n), at(n)).unwrap()));
        assert!(is_kept(&scraper) && !crowd.iter().any(is_kept));
        assert_eq!(
            later.iter().filter(|seat| is_kept(seat)).count(),
            MAX_CONNECTIONS - 1
        );
        drop((scraper, later));
        assert!(seats.table().clients.is_empty());
    }

    #[test]
    fn unread_answers_are_bounded_at_the_cost_of_the_address_that_has_most() {
        let seats = Arc::<Seats>::default();
        let answer = |address, bytes| {
            let seat = Arc::new(seats.take(address, Instant::now()).unwrap());
            (seat.hold(vec![0; bytes]), seat)
        };
        let scraper = answer(SCRAPER, 1 << 20);
        let crowd = Vec::from_iter((0..20).map(|n| answer(local(n), 1 << 20)));
        let kept = Vec::from_iter((0..20).filter(|&n| is_kept(&crowd[n].1)));
        assert!(is_kept(&scraper.1));
        assert_eq!(kept, [15, 16, 17, 18, 19]);

        drop((scraper, crowd));
        let large = Vec::from_iter((0..FEW_ANSWERS).map(|_| answer(SCRAPER, MAX_UNSENT_BYTES)));
        assert!(large.iter().all(|(_, seat)| is_kept(seat)));
    }
}
