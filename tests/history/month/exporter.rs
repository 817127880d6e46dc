//! One start of jobwatt on a node: the real ledger, store and HTTP server, with each step of a sample
//! apart. Dropping it is `kill -9`, because none of them writes anything when it is dropped.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use jobwatt::internals::guard::ThreadProgress;
use jobwatt::internals::journal::{Journal, JournalEntry, JournalPage};
use jobwatt::internals::routes::{NodeRoutes, RouteInputs};
use jobwatt::internals::server::Server;
use jobwatt::internals::*;
use tokio::sync::oneshot;

use super::TICK_SECONDS;
use crate::support::wait_for;

pub struct SteppedExporter {
    /// This comes first, so that nothing is served once the store has gone.
    server: Option<JournalServer>,
    pub ledger: Ledger,
    store: Store,
    encoded: EncodedState,
}

impl SteppedExporter {
    pub fn start(config: impl Fn() -> StoreConfig) -> Self {
        // A child that is being started holds the lock of the last store until it has called exec.
        let (store, state) = wait_for("the state folder", || Store::open(config()).ok());
        let config = LedgerConfig {
            interval: Micros::from_secs(TICK_SECONDS + 100),
            ..LedgerConfig::default()
        };
        Self {
            server: None,
            ledger: Ledger::new(config, state),
            store,
            encoded: EncodedState::default(),
        }
    }

    /// With `None` it stops serving.
    pub fn serve(&mut self, listener: Option<&TcpListener>) {
        if listener.is_some() != self.server.is_some() {
            self.server =
                listener.map(|it| JournalServer::start(self.store.journal().unwrap(), it));
        }
    }

    pub fn journal(&self) -> &Journal {
        self.store.journal().unwrap()
    }

    /// Returns what has ended.
    pub fn add_sample(&mut self, sample: &Sample) -> Vec<EndedUsage> {
        let (ended, limits) = (self.ledger.add_sample(sample).ended, &mut Limits::default());
        (self.store).encode(self.ledger.state(), &ended, &mut self.encoded, limits);
        ended
    }

    /// Returns whether both the state and the journal have failed to be written.
    pub fn write(&self) -> bool {
        let [state, _, journal] = self.store.write(&self.encoded, &ThreadProgress::default());
        [state, journal]
            .iter()
            .all(|status| matches!(status.condition, SourceCondition::Failing(_)))
    }

    pub fn save_at_stop(&mut self) {
        self.store.save_at_stop(&mut self.encoded, |encoded| {
            (self.store).encode(self.ledger.state(), &[], encoded, &mut Limits::default());
        });
    }

    pub fn entries_held(&self) -> Vec<JournalEntry> {
        let mut entries = Vec::<JournalEntry>::new();
        loop {
            let page = self.journal().page(entries.last().map(|it| it.cursor));
            let page: JournalPage =
                serde_json::from_slice(&page.unwrap().to_json().unwrap()).unwrap();
            entries.extend(page.entries);
            if !page.more {
                return entries;
            }
        }
    }
}

/// Dropping it breaks off the answers that are under way. Later requests wait in the listener.
struct JournalServer(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl JournalServer {
    fn start(journal: &Arc<Journal>, listener: &TcpListener) -> Self {
        let routes = NodeRoutes {
            inputs: RouteInputs {
                latest: SnapshotPublisher::default().latest(),
                push_status: None,
            },
            selection: MetricSelection::new(&[], None).unwrap(),
            privacy: Default::default(),
            journal: Some(JournalRoute::new(journal.clone())),
        };
        let (listener, (stop, stopped)) = (listener.try_clone().unwrap(), oneshot::channel());
        listener.set_nonblocking(true).unwrap();
        let serve = async move {
            let server = Server::new(Box::new(routes), None);
            tokio::select! {
                () = server.serve(listener.try_into().unwrap(), None) => {}
                _ = stopped => {}
            }
        };
        let thread = thread::spawn(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build().unwrap().block_on(serve);
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for JournalServer {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}
