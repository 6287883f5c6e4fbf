use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use faucet_core::{Pipeline, Result};

use crate::console;
use crate::runner::{self, Report};

#[derive(Args)]
pub struct Redrive {
    /// The broker, as amqp://user:password@host:5672/vhost; the variable keeps it out of `ps`
    #[arg(long, env = "AMQP_URL", hide_env_values = true)]
    url: String,
    /// The dead-letter queue, or a QUEUE.parked
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    queue: String,
    /// Send every message to this queue, in place of the one that it died in
    #[arg(long, value_name = "QUEUE", value_parser = NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// Take at most this many messages
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Take at most this many messages a second
    #[arg(long, value_name = "N", value_parser = rate)]
    rate: Option<f64>,
    /// The form of the summary
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output: Report,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.001);
    rate.ok_or("expected a number of messages a second, from 0.001")
}

impl Redrive {
    pub async fn execute(self) -> Result<()> {
        let Self { url, queue, to, limit, rate, output } = self;
        let run = async |pipeline: Pipeline| {
            runner::run_leaving(&pipeline.into(), output, || u64::MAX).await
        };
        let left = faucet_recovery::Redrive { url, queue, to, limit, rate }.send(run).await?;
        left.iter().for_each(|reason| console::warning(reason));
        Ok(())
    }
}
