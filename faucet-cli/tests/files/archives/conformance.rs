//! The scenarios that every source and sink passes.

use faucet_core::{SinkConfig, SourceConfig};
use faucet_sink_file::FileSinkConfig;
use faucet_source_file::FileSourceConfig;
use faucet_testkit::conformance::{SinkFixture, SourceFixture};
use faucet_testkit::{sink_conformance, source_conformance};
use serde_json::json;

use super::{Rig, pipeline};

struct Parts(Rig, &'static str);

impl SinkFixture for Parts {
    fn config(&self) -> impl SinkConfig {
        let config =
            self.0.config(&format!("{{date}}/o.{}", self.1), json!({"max_records_per_file": 2000}));
        serde_json::from_value::<FileSinkConfig>(config).unwrap()
    }

    async fn read_back(&mut self, _: usize) -> Vec<String> {
        self.0.fetch().await;
        if self.1 == "parquet" {
            return self
                .0
                .pyarrow("rows", "*/*.parquet")
                .await
                .iter()
                .map(ToString::to_string)
                .collect();
        }
        let text = self
            .0
            .files("*/*.jsonl")
            .into_iter()
            .map(|file| std::fs::read_to_string(file).unwrap());
        String::from_iter(text).lines().map(Into::into).collect()
    }
}

impl SourceFixture for Parts {
    fn config(&self) -> impl SourceConfig {
        let config = self.0.config(&format!("o-*.{}", self.1), json!({}));
        serde_json::from_value::<FileSourceConfig>(config).unwrap()
    }

    async fn seed(&mut self, rows: &[String]) {
        for (number, half) in
            [rows.split_at(rows.len() / 2).0, rows.split_at(rows.len() / 2).1].iter().enumerate()
        {
            let sink = self.0.file(&format!("o-{number}.{}", self.1), json!({}));
            self.0.faucet.run(pipeline(self.0.input(*half), sink)).await.assert_success();
        }
    }
}

sink_conformance!(parquet_sink, Parts(Rig::on_disk(), "parquet"));
sink_conformance!(s3_sink, Parts(Rig::in_s3().await, "jsonl"));
source_conformance!(parquet_source, Parts(Rig::on_disk(), "parquet"));
source_conformance!(s3_source, Parts(Rig::in_s3().await, "jsonl.gz"));
