//! The guide's files and commands do what it says.

use faucet_testkit::s3::{ACCESS_KEY, SECRET_KEY};
use faucet_testkit::{Guide, QueueKind, assert_ids, duckdb};

use super::{Queue, Rig};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn queue_is_archived_and_queried() {
    let (rig, queue) = (Rig::in_s3().await, Queue::holding(Vec::new()).await);
    let bucket = rig.bucket.as_ref().unwrap();
    queue.amqp.declare_queue("orders", QueueKind::Quorum).await;
    let faucet = crate::faucet()
        .env("AMQP_URL", queue.vhost.url())
        .env("BUCKET", &bucket.name)
        .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", bucket.port))
        .env("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        .env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    let duckdb = format!("'{}' -csv", duckdb::program().unwrap().display());
    let mut guide = Guide::open("archive", &faucet, &[("duckdb -csv", &duckdb)]);
    for command in ["ingest", "run archive.yaml", "SELECT", "run archive-s3.yaml"] {
        guide.run(command).await;
    }
    assert_ids(&rig.ids("orders/day=*/*.parquet").await, 1..=3);
}
