//! What became of a request. opentelemetry-otlp returns success for one that was partly rejected,
//! and no cause for one that failed. It says both only in its own log, which is listened to here.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::LazyLock;

use tracing::field::{Field, Visit};
use tracing::instrument::WithSubscriber;
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

#[derive(Debug, Default)]
pub struct Verdict {
    pub rejected_points: i64,
    /// Whether the collector answered with an error that trying again would not mend.
    pub refused: bool,
    /// The last thing that the collector or the network said.
    pub words: String,
}

tokio::task_local! {
    static VERDICT: RefCell<Verdict>;
}

static LISTENER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Listener));

pub async fn listen<T>(export: impl Future<Output = T>) -> (T, Verdict) {
    let listened = async {
        let outcome = export.with_subscriber(LISTENER.clone()).await;
        (outcome, VERDICT.with(RefCell::take))
    };
    VERDICT.scope(RefCell::default(), listened).await
}

/// For the transport, during an export.
pub fn note(words: String) {
    _ = VERDICT.try_with(|verdict| verdict.borrow_mut().words = words);
}

impl Visit for Verdict {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name() == "rejected_data_points" {
            self.rejected_points = value;
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if ["error_message", "grpc_message"].contains(&field.name()) {
            self.words = value.into();
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && metadata.target() == "opentelemetry-otlp"
    }

    fn event(&self, event: &Event) {
        _ = VERDICT.try_with(|verdict| {
            let verdict = &mut *verdict.borrow_mut();
            verdict.refused |= event.metadata().name() == "Export.Failed.NonRetryable";
            event.record(verdict);
        });
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
