//! Serves a simulated cluster from the test's own process. Unlike `jobwatt demo`, that lets a test
//! choose when the nodes are busy and when they are powered down.

use std::net::TcpListener;

use jobwatt::internals::cluster::{LiveCluster, SimClusterConfig};
use jobwatt::internals::otlp::OtlpPushers;
use jobwatt::internals::routes::ClusterRoutes;
use jobwatt::internals::server::Server;
use jobwatt::internals::{MetricSelection, Micros};

/// Returns the address at which the cluster can be scraped. The caller starts `pushers`.
pub fn serve_cluster(
    config: SimClusterConfig,
    selection: MetricSelection,
    pushers: &mut OtlpPushers,
) -> String {
    let live = LiveCluster::start(config, Micros::from_secs(1), None, pushers).unwrap();
    let routes = ClusterRoutes::hosting(live.cluster, live.nodes, selection);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    // Prometheus opens a connection for each node. This is the backlog that the real program has.
    rustix::net::listen(&listener, 4_096).unwrap();
    listener.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let server = Server::new(Box::new(routes), None);
    std::thread::spawn(move || {
        runtime.block_on(async { server.serve(listener.try_into().unwrap(), None).await })
    });
    address
}
