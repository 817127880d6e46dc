//! An OTLP receiver, over HTTP or gRPC, whose answers a test decides.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard};

use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, metric, number_data_point};
use prost::Message;
use tonic::codec::CompressionEncoding;
use tonic::transport::server::TcpIncoming;

use super::{mock_server, wait_for};

pub const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Answer {
    #[default]
    Accept,
    RejectPart,
    /// Answers 401, with a message that quotes the request's `Authorization` header.
    Refuse,
    Unavailable,
    Hang,
}

/// One request, and how it was answered.
#[derive(Clone)]
pub struct Received {
    pub answer: Answer,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    /// The request's size after decompression.
    pub bytes: usize,
    pub resource: BTreeMap<String, String>,
    /// Each series and its value. A series is written without `jobwatt.` and with its labels sorted,
    /// as in `step.power slurm.job.id=1 slurm.step.id=0`.
    pub points: Vec<(String, f64)>,
    /// The distinct timestamps of the points, in nanoseconds.
    pub times: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Inbox {
    /// The answer to every request while `next` is empty.
    pub answer: Answer,
    /// Answers to give once each, starting from the end.
    pub next: Vec<Answer>,
    pub received: Vec<Received>,
}

#[derive(Clone)]
pub struct MockCollector {
    pub url: String,
    protocol: &'static str,
    inbox: Arc<Mutex<Inbox>>,
}

fn strings(attributes: &[KeyValue]) -> BTreeMap<String, String> {
    let pair = |attribute: &KeyValue| match attribute.value.clone().unwrap().value {
        Some(any_value::Value::StringValue(text)) => (attribute.key.clone(), text),
        _ => panic!("{attribute:?}"),
    };
    attributes.iter().map(pair).collect()
}

impl MockCollector {
    pub fn start(protocol: &'static str) -> Self {
        let mut mock = Self {
            url: String::new(),
            protocol,
            inbox: Arc::default(),
        };
        let server = mock.clone();
        mock.url = match protocol {
            "grpc" => server.serve_grpc(),
            _ => mock_server::http(move |request| server.answer_http(request)),
        };
        mock
    }

    pub fn flags(&self) -> [String; 3] {
        [
            format!("--otlp.endpoint={}", self.url),
            format!("--otlp.protocol={}", self.protocol),
            "--otlp.interval=100ms".into(),
        ]
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap()
    }

    /// Every value that has been accepted for a series, in order.
    pub fn values(&self, series: &str) -> Vec<f64> {
        let inbox = self.inbox();
        let accepted = inbox
            .received
            .iter()
            .filter(|received| received.answer == Answer::Accept);
        let points = accepted.flat_map(|received| &received.points);
        points
            .filter(|(name, _)| name == series)
            .map(|&(_, value)| value)
            .collect()
    }

    /// Waits until this value has been accepted for a series.
    #[track_caller]
    pub fn until(&self, series: &str, value: f64) {
        wait_for(series, || {
            self.values(series).contains(&value).then_some(())
        });
    }

    /// Waits for `count` further requests, and returns the last.
    pub fn after(&self, count: usize) -> Received {
        let index = self.inbox().received.len() + count - 1;
        wait_for("requests", || self.inbox().received.get(index).cloned())
    }

    /// Adds a request to the inbox, and returns how to answer it.
    fn record(
        &self,
        path: String,
        headers: BTreeMap<String, String>,
        request: ExportMetricsServiceRequest,
    ) -> Answer {
        let [resource_metrics] = &request.resource_metrics[..] else {
            panic!("one resource for each request");
        };
        let (mut points, mut times) = (Vec::new(), BTreeSet::new());
        for metric in resource_metrics
            .scope_metrics
            .iter()
            .flat_map(|scope| &scope.metrics)
        {
            let data_points = match metric.data.as_ref().unwrap() {
                metric::Data::Gauge(gauge) => &gauge.data_points,
                metric::Data::Sum(sum) => {
                    assert!(
                        sum.is_monotonic
                            && sum.aggregation_temporality() == AggregationTemporality::Cumulative
                    );
                    &sum.data_points
                }
                other => panic!("{other:?}"),
            };
            for point in data_points {
                let Some(number_data_point::Value::AsDouble(value)) = point.value else {
                    panic!("{point:?}");
                };
                times.insert(point.time_unix_nano);
                let labels = strings(&point.attributes)
                    .into_iter()
                    .map(|(name, value)| format!(" {name}={value}"));
                points.push((
                    metric.name.trim_start_matches("jobwatt.").to_owned()
                        + &String::from_iter(labels),
                    value,
                ));
            }
        }
        let mut inbox = self.inbox();
        let answer = inbox.next.pop().unwrap_or(inbox.answer);
        let (bytes, resource) = (
            request.encoded_len(),
            strings(&resource_metrics.resource.as_ref().unwrap().attributes),
        );
        inbox.received.push(Received {
            answer,
            path,
            headers,
            bytes,
            resource,
            points,
            times,
        });
        answer
    }

    fn answer_http(&self, request: mock_server::Request) -> (u16, Vec<u8>) {
        let mut body = request.body.clone();
        if request.header("content-encoding") == Some("gzip") {
            body.clear();
            flate2::read::GzDecoder::new(&request.body[..])
                .read_to_end(&mut body)
                .unwrap();
        }
        let (refusal_message, decoded) = (
            refusal_message(&request.headers),
            Message::decode(&body[..]).unwrap(),
        );
        match self.record(request.path, request.headers.into_iter().collect(), decoded) {
            Answer::Refuse => (401, refusal_message.into()),
            Answer::Unavailable => (503, Vec::new()),
            Answer::Hang => loop {
                std::thread::park()
            },
            answer => (200, response(answer).encode_to_vec()),
        }
    }

    fn serve_grpc(self) -> String {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let incoming =
            runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap() });
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let service = MetricsServiceServer::new(self).accept_compressed(CompressionEncoding::Gzip);
        let server = tonic::transport::Server::builder();
        std::thread::spawn(move || runtime.block_on(server.serve_with_incoming(service, incoming)));
        url
    }
}

fn refusal_message(headers: &[(String, String)]) -> String {
    let authorization = headers.iter().find(|(name, _)| name == "authorization");
    format!(
        "not allowed with {}",
        authorization.map_or("nothing", |(_, value)| value)
    )
}

fn response(answer: Answer) -> ExportMetricsServiceResponse {
    let part = ExportMetricsPartialSuccess {
        rejected_data_points: 3,
        error_message: "too old".into(),
    };
    ExportMetricsServiceResponse {
        partial_success: (answer == Answer::RejectPart).then_some(part),
    }
}

#[async_trait::async_trait]
impl MetricsService for MockCollector {
    async fn export(
        &self,
        request: tonic::Request<ExportMetricsServiceRequest>,
    ) -> Result<tonic::Response<ExportMetricsServiceResponse>, tonic::Status> {
        let (metadata, _, request) = request.into_parts();
        let headers = metadata.into_headers();
        let headers = headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
        let headers: Vec<_> = headers.collect();
        let refusal_message = refusal_message(&headers);
        match self.record(String::new(), headers.into_iter().collect(), request) {
            Answer::Refuse => Err(tonic::Status::unauthenticated(refusal_message)),
            Answer::Unavailable => Err(tonic::Status::unavailable("")),
            Answer::Hang => std::future::pending().await,
            answer => Ok(response(answer).into()),
        }
    }
}
